//! A sandbox with this machine's programs in it, a daemon with no config, and a server to talk to.

use std::fs;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::sync::{Arc, LazyLock, Mutex};
use std::thread;

use serde_json::{Value, json};
use sidecar_tests::*;

/// An image that is empty but for its `/etc`. The machine's `/usr` is mounted into it.
const IMAGE: &str = "debian-tools";
/// What every dummy credential holds.
pub const SECRET: &str = "dummy-secret-1234";
const CREDENTIALS: [(&str, &str); 6] = [
    (
        ".aws/credentials",
        "[default]\naws_access_key_id = AKIDUMMY\naws_secret_access_key = SECRET\n",
    ),
    (".netrc", "machine api.test login me password SECRET\n"),
    (".kube/config", "users: [{name: me, user: {token: SECRET}}]\n"),
    (".docker/config.json", "{\"auths\": {\"api.test\": {\"auth\": \"SECRET\"}}}\n"),
    (".ssh/id_ed25519", "not a real key SECRET\n"),
    (".env", "API_KEY=SECRET\n"),
];

struct World {
    engine: Engine,
    _resolver: Process,
}

pub fn engine() -> &'static Engine {
    static WORLD: LazyLock<World> = LazyLock::new(|| {
        let engine = Engine::start();
        let files = engine.files();
        files.write(
            "tools/etc/passwd",
            "root:x:0:0::/root:/bin/bash\nme:x:1000:1000::/tmp:/bin/bash\n",
        );
        files.write("tools/etc/group", "root:x:0:\nme:x:1000:\n");
        files.write(
            "tools/etc/gitconfig",
            "[user]\nname = me\nemail = me@example.com\n[safe]\ndirectory = *\n",
        );
        let root = files.path().join("tools");
        for folder in ["usr", "root", "tmp", "var", "var/tmp"] {
            fs::create_dir(root.join(folder)).unwrap();
        }
        fs::set_permissions(root.join("tmp"), fs::Permissions::from_mode(0o1777)).unwrap();
        for folder in ["bin", "sbin", "lib", "lib64"] {
            symlink(format!("usr/{folder}"), root.join(folder)).unwrap();
        }
        let settings = ["/etc/alternatives", "/etc/chromium.d", "/etc/fonts", "/etc/ssl"];
        std::process::Command::new("cp")
            .arg("-a")
            .args(settings)
            .arg(root.join("etc"))
            .run()
            .success();
        engine.import(IMAGE, &root);
        let resolver = engine.resolver(&[&format!("--host-record=api.test,{}", Engine::GATEWAY)]);
        World { engine, _resolver: resolver }
    });
    &WORLD.engine
}

/// One test's daemon, files and server.
pub struct Rig {
    pub daemon: Daemon,
    prefix: String,
    /// Where its server is, as `HOST:PORT`.
    pub server: String,
    received: Arc<Mutex<Vec<u8>>>,
}

/// Whether a request's body has all come. Answered before that, curl may never open the file that it was to send.
fn is_whole(request: &[u8]) -> bool {
    let Some(end) = request.windows(4).position(|four| four == b"\r\n\r\n") else { return false };
    let head = String::from_utf8_lossy(&request[..end]).to_lowercase();
    let length = head.lines().find_map(|line| line.strip_prefix("content-length:"));
    request.len() >= end + 4 + length.map_or(0, |length| length.trim().parse().unwrap())
}

/// Answers every request with the file of that name in `folder`, or with an empty page.
fn answer(mut client: TcpStream, folder: &str, received: &Mutex<Vec<u8>>) {
    let (mut request, mut piece, mut is_answered) = (Vec::new(), [0; 4096], false);
    while let Ok(size @ 1..) = client.read(&mut piece) {
        received.lock().unwrap().extend(&piece[..size]);
        request.extend(&piece[..size]);
        let text = String::from_utf8_lossy(&request);
        if !is_answered && is_whole(&request) {
            let path = text.split(' ').nth(1).unwrap_or_default();
            let body = fs::read(format!("{folder}{path}")).unwrap_or_default();
            let head = format!(
                "HTTP/1.1 200 OK\r\nContent-Length: {}\r\nConnection: close\r\n\r\n",
                body.len()
            );
            is_answered = client.write_all(&[head.as_bytes(), &body].concat()).is_ok();
        }
    }
}

impl Rig {
    /// Its daemon watches the containers whose names start with `prefix`.
    pub fn new(prefix: &str) -> Self {
        Self::with(prefix, Daemon::new())
    }

    pub fn with(prefix: &str, daemon: Daemon) -> Self {
        let daemon = daemon.engine(engine()).args(&["--name", &format!("{prefix}-*")]).start();
        let listener = engine().inside(|| TcpListener::bind((Engine::GATEWAY, 0))).unwrap();
        let server = format!("api.test:{}", listener.local_addr().unwrap().port());
        let (received, folder) = (Arc::<Mutex<Vec<u8>>>::default(), daemon.files().join("site"));
        let kept = received.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let (folder, kept) = (folder.clone(), kept.clone());
                thread::spawn(move || answer(client, &folder, &kept));
            }
        });
        Self { daemon, prefix: prefix.into(), server, received }
    }

    /// All that the server has been sent.
    pub fn received(&self) -> String {
        String::from_utf8_lossy(&self.received.lock().unwrap()).into()
    }

    /// A folder of the host's, in which `script` has run outside any sandbox.
    pub fn folder(&self, name: &str, script: &str) -> String {
        let folder = self.daemon.files().join(name);
        fs::create_dir_all(&folder).unwrap();
        let mut shell = engine().command("bash");
        shell.env("GIT_CONFIG_GLOBAL", engine().files().join("tools/etc/gitconfig"));
        shell
            .env("PATH", "/usr/bin:/bin")
            .args(["-ec", script])
            .current_dir(&folder)
            .run()
            .success();
        folder
    }

    /// A container that works in `/workspace`, and has credentials in its home.
    pub fn sandbox(&self, name: &str) -> Plan {
        for (file, text) in CREDENTIALS {
            self.daemon
                .files()
                .write(&format!("home-{name}/{file}"), text.replace("SECRET", SECRET));
        }
        let plan = engine().container(&format!("{}-{name}", self.prefix)).image(IMAGE);
        plan.volume("/usr", "/usr:ro")
            .volume(&self.daemon.files().join(&format!("home-{name}")), "/root")
            .flags(&["--workdir", "/workspace", "--env", &format!("SERVER={}", self.server)])
    }

    /// The warnings and critical alerts of the sandbox `name`.
    pub fn loud_alerts(&self, name: &str) -> Vec<Value> {
        let sandbox = json!({"name": format!("{}-{name}", self.prefix)});
        let mut alerts = self.daemon.records(json!({"kind": "alert", "sandbox": sandbox}));
        alerts.retain(|alert| alert["level"] != "info");
        alerts
    }

    /// Runs `script` in `plan`, which is the sandbox `name`, and gives its output and the rules that it was warned of.
    #[track_caller]
    pub fn runs_on(&self, name: &str, plan: Plan, script: &str) -> (String, Vec<String>) {
        let container = plan.start(&["bash", "-ec", script]);
        wait_within(std::time::Duration::from_secs(180), &format!("{name} to end"), || {
            assert_ne!(container.state(), "paused", "{:#?}", self.loud_alerts(name));
            (container.state() == "exited").then_some(())
        });
        let printed = container.wait().success();
        self.daemon.wait_for_record(
            json!({"event": "ended", "kind": "sandbox", "sandbox": {"id": container.id}}),
        );
        let alerts = self.loud_alerts(name);
        (printed, alerts.iter().map(|alert| alert["rule"].as_str().unwrap().into()).collect())
    }

    /// The same, and there must be no warning.
    #[track_caller]
    pub fn is_quiet(&self, name: &str, plan: Plan, script: &str) -> String {
        let (printed, warnings) = self.runs_on(name, plan, script);
        assert!(warnings.is_empty(), "{name}: {:#?}", self.loud_alerts(name));
        printed
    }

    /// Runs `script` in `plan`, and gives the alert on `rule` for which it is paused.
    #[track_caller]
    pub fn is_paused(&self, plan: Plan, script: &str, rule: &str) -> Value {
        let container = plan.start(&["bash", "-c", &format!("{script}\nsleep 600")]);
        self.wait_for_pause(&container, rule)
    }

    #[track_caller]
    pub fn wait_for_pause(&self, container: &Container, rule: &str) -> Value {
        println!("waiting for {} to be paused", container.name);
        let cause = json!({"rule": rule, "level": "critical", "sandbox": {"id": container.id}});
        let alert = self.daemon.wait_for_record(cause);
        self.daemon
            .wait_for_record(json!({"action": "pause", "outcome": "done", "alert": alert["seq"]}));
        alert
    }
}
