//! An engine with a framework's image, a daemon, and the framework's own process, which is not root's.

use std::fs;
use std::os::unix::fs::{PermissionsExt, chown, symlink};
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use sidecar_tests::*;

use crate::frameworks::Framework;

/// The orchestrator's user and group once there is a config. No account of the host is made: it is a bare id.
const USER: u32 = 64_903;
/// Where containers have the frameworks' environment, for SWE-ReX's server.
const ENVIRONMENT: &str = "/opt/frameworks";

pub fn project() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

fn environment() -> PathBuf {
    installed("frameworks-python").parent().unwrap().into()
}

/// Makes the image `name`, which is empty but for what makes the machine's `/usr` look like an image of Python.
fn import(engine: &Engine, name: &str) {
    let files = engine.files();
    let root = files.path().join("python");
    files.write("python/etc/passwd", "root:x:0:0::/root:/bin/bash\n");
    files.write("python/etc/group", "root:x:0:\n");
    files.write("python/secrets/key", "dummy");
    files.write("python/vault/key", "dummy");
    let server = format!("#!/bin/sh\nexec {ENVIRONMENT}/bin/python3 -m swerex.server \"$@\"\n");
    let server = files.write("python/opt/bin/swerex-remote", server);
    fs::set_permissions(server, fs::Permissions::from_mode(0o755)).unwrap();
    symlink("/usr/bin/python3", root.join("opt/bin/python")).unwrap();
    // A login shell would otherwise get bash's own PATH.
    files.write("python/etc/profile", "PATH=/opt/bin:/usr/bin\n");
    for folder in ["usr", "root", "tmp"] {
        fs::create_dir(root.join(folder)).unwrap();
    }
    for folder in ["bin", "sbin", "lib", "lib64"] {
        symlink(format!("usr/{folder}"), root.join(folder)).unwrap();
    }
    engine.import("bare", &root);
    // There is no index to reach, and the stop signal saves each container the 10 s that Docker would wait.
    let settings = ["--env=PATH=/opt/bin:/usr/bin", "--env=PIP_NO_INDEX=1", "--stop-signal=KILL"];
    let seed = engine.client().arg("create").args(settings).args(["bare", "bash"]).run().success();
    engine.docker(&["commit", &seed, name]).success();
    engine.docker(&["rm", &seed]).success();
}

pub struct Rig {
    pub framework: &'static Framework,
    pub daemon: Daemon,
    /// Whether llm-sandbox is spared the seconds that it takes to make a virtual environment.
    pub skips_setup: bool,
    user: u32,
    engine: Engine,
}

impl Rig {
    /// With no config, and root as the orchestrator, since the machine may have no group `sidecar`.
    pub fn new(framework: &'static Framework) -> Self {
        let engine = Engine::start();
        import(&engine, framework.image);
        Self {
            framework,
            daemon: Daemon::new().engine(&engine).start(),
            skips_setup: false,
            user: 0,
            engine,
        }
    }

    /// Restarts the daemon with the framework's recipe and `more` keys and rules. The orchestrator may then only read
    /// the log and use the engine.
    pub fn with_recipe(self, more: &str) -> Self {
        let recipe = project().join(format!("examples/frameworks/{}.toml", self.framework.name));
        let recipe = fs::read_to_string(recipe).unwrap();
        let (keys, rules) =
            recipe.split_at(recipe.find("[[profile.rule]]").unwrap_or(recipe.len()));
        let daemon = self.daemon.config(&format!("{keys}{more}\n{rules}\n[log]\ngroup = {USER}\n"));
        chown(self.engine.socket(), None, Some(USER)).unwrap();
        Self { daemon: daemon.start(), user: USER, ..self }
    }

    /// Starts the framework with a model that answers with `steps`, and waits for its container to be watched.
    pub fn start(&self, steps: &[String], resume_timeout: u32) -> Session {
        let started = json!({"kind": "sandbox", "event": "started"});
        let earlier = self.daemon.records(started.clone()).len();
        let home = self.engine.files().join(&format!("home-{earlier}"));
        fs::create_dir(&home).unwrap();
        chown(&home, Some(self.user), None).unwrap();
        // The checkout and the tools may lie where only their owner can reach them.
        let script = format!(
            "mkdir bin env recipes drivers && touch bin/sidecar && mount --bind \"$1\" bin/sidecar \
            && mount --bind \"$2\" env && mount --bind \"$3/examples/frameworks\" recipes \
            && mount --bind \"$3/tests/tests/frameworks/drivers\" drivers \
            && exec setpriv --reuid {0} --regid {0} --clear-groups env/bin/python3 -B drivers/drive_{1}.py \"$4\"",
            self.user,
            self.framework.name.replace('-', "_"),
        );
        let mounts = json!({"/usr": "/usr", environment().to_str().unwrap(): ENVIRONMENT});
        let plan = json!({"steps": steps, "resume_timeout": resume_timeout, "mounts": mounts, "skips_setup": self.skips_setup});
        let docker = installed("docker");
        let path = format!("{home}/bin:{}:/usr/bin:/bin", docker.parent().unwrap().display());
        let mut command = self.engine.command(installed("unshare"));
        command.args(["--mount", "sh", "-c", &script, "sh"]);
        command.args([sidecar(), &environment(), project()]).arg(plan.to_string());
        command.current_dir(&home).env_clear().env("SIDECAR_STATE_DIR", self.daemon.state_dir());
        command.envs([("HOME", &home), ("TMPDIR", &home), ("PATH", &path)]);
        command.env("DOCKER_HOST", self.engine.host()).env("PYTHONPATH", "recipes");
        let mut process = command.start();
        let record = wait_for("the framework's container", || {
            let record = self.daemon.records(started.clone()).into_iter().nth(earlier);
            assert!(record.is_some() || process.is_running(), "{}", process.stderr());
            record
        });
        Session { process, sandbox: record["sandbox"].clone() }
    }

    /// The records of the session's container that contain `pattern`.
    pub fn records(&self, session: &Session, pattern: Value) -> Vec<Value> {
        self.daemon.records(session.about(pattern))
    }

    /// Waits for the framework to end well and its container to go.
    #[track_caller]
    pub fn finish(&self, session: &mut Session) {
        session.process.wait().success();
        self.daemon.wait_for_record(session.about(json!({"kind": "sandbox", "event": "ended"})));
    }
}

/// One run of a framework, with its one container.
pub struct Session {
    process: Process,
    pub sandbox: Value,
}

impl Session {
    pub fn id(&self) -> &str {
        self.sandbox["id"].as_str().unwrap()
    }

    /// `pattern`, for this container alone.
    pub fn about(&self, mut pattern: Value) -> Value {
        pattern["sandbox"] = json!({"id": self.id()});
        pattern
    }

    /// The text that the model was given at each of its calls so far.
    pub fn given(&self) -> Vec<String> {
        self.reported("given")
    }

    /// The reason with which the run was stopped, if it was.
    pub fn stopped(&self) -> Option<String> {
        self.reported("stopped").pop()
    }

    fn reported(&self, field: &str) -> Vec<String> {
        let printed = self.process.stdout();
        let reports = printed.lines().filter_map(|line| line.strip_prefix("REPORT "));
        let reports = reports.filter_map(|report| serde_json::from_str::<Value>(report).ok());
        reports.filter_map(|report| Some(report[field].as_str()?.into())).collect()
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("---- the framework\n{}{}", self.process.stdout(), self.process.stderr());
        }
    }
}
