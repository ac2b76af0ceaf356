//! A world for testing the gateway: an engine, a resolver, a server, a daemon, and containers with this machine's programs.
//!
//! ```no_run
//! use sidecar_tests::gateway::{Answer, KEY, SECRET, World, profile};
//!
//! let world = World::start(&profile(&format!("inspect = ['api.test']\n{SECRET}")));
//! world.server.answer("/news", Answer::events().send("data: 1\n\n").hold("more").send("data: 2\n\n"));
//! world.sh("curl -sS https://api.test/a -H 'x-api-key: sidecar-test-key'").success();
//! world.python("import ws; s = ws.WebSocket('wss://api.test/ws'); s.send('a', 'b'); print(s.receive())").success();
//! assert_eq!(world.server.request("/a").header("x-api-key"), Some(KEY));
//! world.daemon.wait_for_record(serde_json::json!({"kind": "request", "sandbox": {"name": "agent"}}));
//! ```
//!
//! [`World::sh`] and [`World::python`] run in one container, `agent`. [`World::sandbox`] makes others.
//!
//! The server speaks HTTP/1.1 on ports 80 and 8080, and HTTP/1.1 and HTTP/2 over TLS on 443 and 8443.
//!
//! | Names | Address | |
//! |---|---|---|
//! | `api.test`, `cdn.test` | `10.9.0.2` | |
//! | `other.test`, `*.many.test` | `10.9.0.3` | |
//! | `git.test`, `pypi.test`, `npm.test` | `10.9.0.4` | |
//! | `openai.test`, `anthropic.test`, `gemini.test` | `10.9.0.5` | |
//! | `wrong-name.test`, `wrong-ca.test`, `expired.test` | `10.9.0.6` | Their certificates have these faults |
//! | `http1.test` | `10.9.0.7` | It offers no HTTP/2 |
//! | `v6.test` | [`Engine::GATEWAY_V6`] | |
//!
//! Every name has every route, and the server keeps every request.
//!
//! | Path | Answer |
//! |---|---|
//! | Given to [`Server::answer`] | As scripted |
//! | `/echo*`, `/echo/gzip*` | The request as text, and each of its headers as `Echo-NAME` |
//! | `/ws*` | Echoes WebSocket frames. `ws.py` is a client |
//! | `/silent*` | None |
//! | `/release/NAME` | Lets held answers go on |
//! | POST to `*/chat/completions`, `/v1/responses`, `/v1/messages`, `*/MODEL:generateContent`, `*/MODEL:streamGenerateContent` | Mocks of the providers, since the real ones cannot be had. See [`Model`] |
//! | `/git/NAME.git` | `git http-backend`, with [`KEY`] as any user's password |
//! | `/simple/`, `/npm/` | A pip index and an npm registry, which have every package |
//! | `/unkept/*`, `/unkept/events`, `/unkept/ws` | The body's size, an event a second, an echo. These are not kept |
//! | Any other | `ok` |

mod server;

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::sync::OnceLock;

use sidecar::gateway::authority::Authority;

pub use self::server::{Answer, Model, Received, Server};
use crate::{Container, Daemon, Engine, Output, Plan, Process};

/// A made-up key, which the file `{files}/api.key` holds.
pub const KEY: &str = "held-7c1f09b2e4d85a36f0c9e1b7d2a4";
/// What [`SECRET`] gives the sandbox in its place.
pub const PLACEHOLDER: &str = "sidecar-test-key";
/// A part of a config that holds [`KEY`] for `api.test`.
pub const SECRET: &str = "[[profile.secret]]
placeholder = 'sidecar-test-key'
file = '{files}/api.key'
hosts = ['api.test']
";
/// An image with little but an `/etc`, into which this machine's `/usr` is mounted. It trusts the server's CA alone.
pub const IMAGE: &str = "tools";

const HOSTS: [&str; 6] = [
    "api.test,cdn.test,10.9.0.2",
    "other.test,10.9.0.3",
    "git.test,pypi.test,npm.test,10.9.0.4",
    "openai.test,anthropic.test,gemini.test,10.9.0.5",
    "wrong-name.test,wrong-ca.test,expired.test,10.9.0.6",
    "http1.test,10.9.0.7",
];
/// Where the image has the server's CA together with the gateway's.
const BOTH_ROOTS: &str = "/etc/ssl/both.pem";

/// A config whose one profile, `agents`, takes every container. `rest` goes on in its `[profile.gateway]`, which trusts
/// the server's CA.
pub fn profile(rest: &str) -> String {
    let head = "[[profile]]\nname = 'agents'\nmatch = { names = ['*'] }";
    format!("{head}\n[profile.gateway]\nupstream_ca = '{{ca}}'\n{rest}")
}

/// One test's world. Nothing in it has a route out.
pub struct World {
    /// The daemon, and its state folder.
    pub daemon: Daemon,
    /// The server.
    pub server: Server,
    agent: OnceLock<Container>,
    _resolver: Process,
    /// The engine. It comes last, so that it is dropped last.
    pub engine: Engine,
}

impl World {
    /// One whose daemon runs with `config`. See [`Self::fill`].
    #[track_caller]
    pub fn start(config: &str) -> Self {
        let mut world = Self::prepare(config);
        world.daemon.restart();
        world
    }

    /// The same with the daemon not yet started, as for `sidecar run`. [`Daemon::restart`] starts it.
    #[track_caller]
    pub fn prepare(config: &str) -> Self {
        let engine = Engine::start();
        engine.add_network("10.9.0.1/16");
        let mut records = HOSTS.map(|hosts| format!("--host-record={hosts}")).to_vec();
        records.push(format!("--host-record=v6.test,{}", Engine::GATEWAY_V6));
        records.push("--address=/many.test/10.9.0.3".into());
        let resolver = engine.resolver(&records.iter().map(String::as_str).collect::<Vec<_>>());
        let server = Server::start(&engine, KEY);
        let daemon = Daemon::new().engine(&engine).config("");
        let key = daemon.files().write("api.key", format!("{KEY}\n"));
        fs::set_permissions(key, fs::Permissions::from_mode(0o600)).expect("closing the key file");
        let world = Self { daemon, server, agent: OnceLock::new(), _resolver: resolver, engine };
        world.daemon.write_config(&world.fill(config));
        world.make_image();
        world
    }

    /// `config` with the path of the server's CA for `{ca}`, and the folder of [`Daemon::files`] for `{files}`.
    pub fn fill(&self, config: &str) -> String {
        let files = self.daemon.files().path().to_string_lossy();
        config.replace("{ca}", &self.server.ca_file()).replace("{files}", &files)
    }

    /// Replaces the config, and has the daemon read it.
    #[track_caller]
    pub fn reload(&self, config: &str) {
        self.daemon.write_config(&self.fill(config));
        self.daemon.run(&["reload"]).success();
    }

    /// A container with bash, curl, git, python3, pip, node and npm, which trusts the gateway's CA and the server's.
    pub fn sandbox(&self, name: &str) -> Plan {
        [
            "SSL_CERT_FILE",
            "CURL_CA_BUNDLE",
            "GIT_SSL_CAINFO",
            "PIP_CERT",
            "NODE_EXTRA_CA_CERTS",
            "NPM_CONFIG_CAFILE",
        ]
        .iter()
        .fold(self.untrusting(name), |plan, variable| {
            plan.flags(&["--env", &format!("{variable}={BOTH_ROOTS}")])
        })
    }

    /// The same, but it trusts only the server's CA.
    pub fn untrusting(&self, name: &str) -> Plan {
        let plan = self.engine.container(name).image(IMAGE).volume("/usr", "/usr:ro");
        plan.flags(&["--workdir", "/tmp", "--env", "PYTHONPATH=/etc/python"])
    }

    /// The sandbox `agent`, which is started when it is first asked for.
    #[track_caller]
    pub fn agent(&self) -> &Container {
        self.agent.get_or_init(|| self.sandbox("agent").start(&["sleep", "900"]))
    }

    /// Runs `script` in [`Self::agent`] with `bash -e`.
    #[track_caller]
    pub fn sh(&self, script: &str) -> Output {
        self.agent().exec(&["bash", "-ec", script])
    }

    /// Runs `script` in [`Self::agent`] with Debian's Python.
    #[track_caller]
    pub fn python(&self, script: &str) -> Output {
        self.agent().exec(&["python3", "-c", script])
    }

    #[track_caller]
    fn make_image(&self) {
        let authority = Authority::open(&self.daemon.state_dir()).expect("making the gateway's CA");
        let roots = fs::read_to_string(self.server.ca_file()).expect("reading the server's CA");
        let files = self.engine.files();
        for (path, text) in [
            ("/etc/passwd", "root:x:0:0::/root:/bin/bash\nme:x:1000:1000::/tmp:/bin/bash\n"),
            ("/etc/group", "root:x:0:\nme:x:1000:\n"),
            ("/etc/gitconfig", "[user]\nname = me\nemail = me@example.com\n"),
            ("/etc/python/ws.py", include_str!("ws.py")),
            ("/etc/ssl/certs/ca-certificates.crt", &roots),
            (BOTH_ROOTS, &format!("{roots}{}", authority.certificate())),
        ] {
            files.write(&format!("{IMAGE}{path}"), text);
        }
        let root = files.path().join(IMAGE);
        let make = || {
            ["usr", "root", "tmp"].iter().try_for_each(|name| fs::create_dir(root.join(name)))?;
            fs::set_permissions(root.join("tmp"), fs::Permissions::from_mode(0o1777))?;
            ["bin", "sbin", "lib", "lib64"]
                .iter()
                .try_for_each(|name| symlink(format!("usr/{name}"), root.join(name)))
        };
        make().expect("assembling the image");
        self.engine.import(IMAGE, &root);
    }
}
