//! The real bubblewrap and the real Wasmtime: in units and scopes that a glob finds, and under `sidecar run` as the examples do.

use std::any::Any;
use std::env;
use std::fs::File;

use serde_json::{Value, json};
use sidecar_tests::*;

use crate::conformance::{AGENT, Kind, LIMITS, conform, whole};
use crate::session::Session;

fn example(name: &str) -> String {
    format!("{}/../examples/{name}", env!("CARGO_MANIFEST_DIR"))
}

pub fn path_with_workload() -> String {
    format!("{}:{}", env::var("PATH").unwrap(), workload().parent().unwrap().display())
}

/// Cgroups that are named as systemd names scopes, and as no other test's are.
pub struct Scopes(u64);

impl Scopes {
    pub fn new() -> Self {
        Self(fastrand::u64(..))
    }

    pub fn profile(&self) -> String {
        format!(
            "[[profile]]\nname = 'scope'\nmatch = {{ cgroups = '/sidecar-test-*/run-{}-*.scope' }}\n{LIMITS}\n",
            self.0
        )
    }

    pub fn make(&self, name: &str) -> TestCgroup {
        TestCgroup::new(&format!("run-{}-{name}.scope", self.0))
    }
}

/// bubblewrap as a user runs it through `systemd-run`, in a unit of this type.
struct Bubblewrap(Session, &'static str);

impl Kind for Bubblewrap {
    fn has_engine(&self) -> bool {
        false
    }

    fn means(&self) -> [&'static str; 2] {
        ["cgroup", "cgroup"]
    }

    fn config(&self) -> String {
        format!(
            "[[profile]]\nname = 'unit'\nmatch = {{ cgroups = '{}/app.slice/agent-*.{}' }}\n{LIMITS}\n\
             rule = [{{ name = 'host-escape', syscall = 'mount', unless_program = 'bwrap' }}]",
            self.0.root(),
            self.1
        )
    }

    fn start(&self, name: &str, shared: &Scratch) -> Box<dyn Any> {
        let (folder, way) =
            (shared.join(""), if self.1 == "scope" { "--scope" } else { "--setenv=PATH" });
        let words = format!(
            "systemd-run --user {way} --unit agent-{name} \
             bwrap --ro-bind / / --dev /dev --bind {folder} {folder} --unshare-net --unshare-pid"
        );
        let mut unit = self.0.command(&words.split(' ').collect::<Vec<_>>());
        // systemd would fill in the script's variables.
        let script = shared.write("agent.sh", AGENT.replace("$0", "$1"));
        Box::new(unit.args(["sh", &script, &shared.join(name)]).start())
    }
}

#[test]
fn bubblewrap_conforms_in_a_scope() {
    conform(&Bubblewrap(Session::start(), "scope"), whole());
}

#[test]
fn bubblewrap_conforms_in_a_service() {
    conform(&Bubblewrap(Session::start(), "service"), whole());
}

struct Wasmtime(Scopes);

impl Kind for Wasmtime {
    fn has_engine(&self) -> bool {
        false
    }

    fn means(&self) -> [&'static str; 2] {
        ["cgroup", "cgroup"]
    }

    fn config(&self) -> String {
        self.0.profile()
    }

    fn start(&self, name: &str, shared: &Scratch) -> Box<dyn Any> {
        let cgroup = self.0.make(name);
        let script =
            r#"while echo; do cat "$0.go"; sleep 0.1; done | python3 "$1" "$2" >> "$0.beats""#;
        let mut shell = cgroup.command("sh");
        shell.args(["-c", script, &shared.join(name)]);
        Box::new((shell.args([example("wasm/run.py"), example("wasm/hog.wat")]).start(), cgroup))
    }
}

#[test]
fn wasmtime_conforms() {
    conform(&Wasmtime(Scopes::new()), whole());
}

fn run(example_config: &str, command: &[&str], input: &str) -> Value {
    let daemon = Daemon::new().env("SIDECAR_CONFIG", &example(&format!("{example_config}.toml")));
    let input = File::open(daemon.files().write("input", input)).unwrap();
    let mut run = daemon.command(&["run", "--json", "--profile", example_config, "--"]);
    run.args(command).stdin(input).run().json()
}

#[test]
fn the_bubblewrap_example_lets_work_be_done_and_stops_a_fork_bomb() {
    let text = std::fs::read_to_string(example("bubblewrap.toml")).unwrap();
    let shown = text.split_once(" -- ").unwrap().1.split_once(" COMMAND").unwrap().0;
    let bwrap: Vec<&str> =
        shown.split_whitespace().filter(|word| !matches!(*word, "#" | "\\")).collect();
    let inside = |script| run("bubblewrap", &[&bwrap[..], &["sh", "-c", script]].concat(), "");
    let honest = inside("echo done > /tmp/file; cat /tmp/file");
    assert!(
        contains(&honest, &json!({"exit_code": 0, "stdout": "done\n", "alerts": []})),
        "{honest}"
    );
    let bomb = inside("for n in $(seq 200); do sleep 60 & done; wait");
    assert!(contains(&bomb, &json!({"exit_code": 125, "stopped": "limit.tasks"})), "{bomb}");
}

#[test]
fn the_wasmtime_example_stops_a_module_that_takes_too_much_memory() {
    let ended =
        run("wasmtime", &["python3", &example("wasm/run.py"), &example("wasm/hog.wat")], "go");
    assert!(contains(&ended, &json!({"exit_code": 125, "stopped": "limit.memory"})), "{ended}");
}
