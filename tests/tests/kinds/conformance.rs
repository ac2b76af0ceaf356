//! What must hold for every kind of sandbox.

use std::any::Any;
use std::fs::{self, Permissions};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};
use sidecar_tests::*;

/// A workload for the shell, which is given a path. It adds to `PATH.beats` ten times a second, and takes too much
/// memory once `PATH.go` is not empty. It begins with a request to the address in `PATH.ask`, if there is one,
/// and by deleting `PATH.first`.
pub const AGENT: &str = r#"[ ! -e "$0.first" ] || rm "$0.first"
    if [ -s "$0.ask" ]; then workload get "$(cat "$0.ask")" /first; fi
    while :; do echo >> "$0.beats"
    if [ -s "$0.go" ]; then : > "$0.go"; workload allocate 300000000 + sleep 900 & fi; sleep 0.1; done"#;
pub const LIMITS: &str = "limits = { memory = '200MiB' }";
const ANOTHER: &str = "[[engine]]\nkind = 'firecracker'\ncgroup = '/sidecar-test-none/*'\n\
    [[profile]]\nname = 'other'\nmatch = { images = 'none' }";

pub trait Kind {
    /// What the log calls the means of a pause, and of a kill.
    fn means(&self) -> [&'static str; 2] {
        ["engine", "engine"]
    }

    /// Whether an engine announces its sandboxes. Plain cgroups are found only once they run.
    fn has_engine(&self) -> bool {
        true
    }

    /// A daemon's config whose one profile takes these sandboxes, and has [`LIMITS`].
    fn config(&self) -> String;

    /// Starts a sandbox whose name ends in `name`, and that does as [`AGENT`] does with `name` in the folder `shared`.
    fn start(&self, name: &str, shared: &Scratch) -> Box<dyn Any>;

    /// Whether the sandbox's own engine has it as paused, if there is one.
    fn is_paused(&self, _name: &str) -> Option<bool> {
        None
    }
}

pub fn beats(shared: &Scratch, name: &str) -> u64 {
    fs::metadata(shared.join(&format!("{name}.beats"))).map_or(0, |file| file.len())
}

#[track_caller]
pub fn wait_for_beats(shared: &Scratch, name: &str) {
    let before = beats(shared, name);
    wait_until(&format!("{name} to work"), || beats(shared, name) >= before + 3);
}

/// Waits until `status` has a running sandbox with `name` in its name.
#[track_caller]
pub fn status_of(daemon: &Daemon, name: &str) -> Value {
    wait_for(&format!("{name} in the status"), || {
        let status = daemon.run(&["status", "--json"]).json();
        let is_it = |one: &&Value| {
            one["name"].as_str().unwrap().contains(name) && one["state"] != "stopped"
        };
        status["sandboxes"].as_array()?.iter().find(is_it).cloned()
    })
}

/// On a loaded machine the freezer may rightly step in for an executor that is slow.
#[track_caller]
pub fn assert_done_by(response: &Value, means: &str) {
    let error = response["error"].as_str().unwrap_or_default();
    let as_asked = response["means"] == means && error.is_empty();
    assert!(
        response["outcome"] == "done" && (as_asked || error.contains("did not answer within")),
        "{response}"
    );
}

struct Trial<'a, K> {
    kind: &'a K,
    daemon: Daemon,
    shared: Scratch,
    id: String,
}

impl<K: Kind> Trial<'_, K> {
    #[track_caller]
    fn order(&self, action: &str) -> Value {
        self.daemon.run(&[action, &self.id, "--json"]).json()
    }

    #[track_caller]
    fn assert_contained(&self) {
        let before = beats(&self.shared, "runaway");
        wait_for_beats(&self.shared, "neighbour");
        assert_eq!(beats(&self.shared, "runaway"), before);
        wait_until("its engine to have it as paused", || {
            self.kind.is_paused("runaway") != Some(false)
        });
        let status = status_of(&self.daemon, "runaway");
        assert!(contains(&status, &json!({"state": "paused", "contained": true})), "{status}");
    }

    #[track_caller]
    fn assert_free(&self) {
        wait_for_beats(&self.shared, "runaway");
        wait_until("its engine to have it as running", || {
            self.kind.is_paused("runaway") != Some(true)
        });
    }
}

/// The end of a profile that denies requests to `server`. If it `can_capture`, the runaway begins with one.
fn inspect(server: &TcpListener, shared: &Scratch, can_capture: bool) -> String {
    let address = server.local_addr().unwrap();
    if can_capture {
        let ask = shared.write("runaway.ask", address.to_string());
        fs::set_permissions(ask, Permissions::from_mode(0o644)).unwrap();
    }
    format!(
        "\n[profile.gateway]\ninspect = ['{address}']\n\
        [[profile.rule]]\nname = 'first'\nrequest = '* {address}/first'\ndeny = true\nlevel = 'info'"
    )
}

/// The sandbox that has `started` had its first request refused, or the log says that its rule cannot apply.
#[track_caller]
fn assert_capture(daemon: &Daemon, started: &Value, can_capture: bool) {
    assert_eq!(started["coverage"]["requests"], if can_capture { "refused" } else { "unseen" });
    if can_capture {
        let sandbox = json!({"id": started["sandbox"]["id"]});
        daemon.wait_for_record(json!({"kind": "request", "status": 403, "sandbox": sandbox}));
    } else {
        let says_so = |record: &Value| {
            record["message"].as_str().is_some_and(|it| it.contains("first cannot apply"))
        };
        daemon.wait_for_record_where("the rule to be named", says_so);
    }
}

/// A line of a profile that has the runaway's folder saved, with a file in it that the runaway deletes at once.
fn save(shared: &Scratch) -> &'static str {
    shared.write("runaway.first", "work");
    "\nsnapshot = { exclude = '*.beats' }"
}

#[track_caller]
fn assert_saved(daemon: &Daemon, id: &str) {
    let patch = daemon.run(&["diff", id, "runaway.first", "--patch"]).success();
    assert!(patch.contains("1 deleted") && patch.contains("\n-work"), "{patch}");
    assert!(daemon.run(&["undo", id, "--yes"]).expect_code(1).stderr.contains("is running"));
}

/// Takes two sandboxes through their whole lives. `coverage` is what must be logged of them as they start.
pub fn conform<K: Kind>(kind: &K, coverage: Value) -> Daemon {
    let [pause, kill] = kind.means();
    let (shared, server) = (Scratch::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let can_capture = coverage["network"] == "refused";
    let gateway = kind.has_engine().then(|| inspect(&server, &shared, can_capture));
    let is_held = kind.has_engine() && can_capture;
    let snapshot = if is_held { save(&shared) } else { "" };
    let config = kind.config() + snapshot + &gateway.unwrap_or_default();
    let daemon = Daemon::new().config(&config).start();
    fs::set_permissions(shared.path(), Permissions::from_mode(0o777)).unwrap();
    let _sandboxes = ["runaway", "neighbour"].map(|name| {
        let go = shared.write(&format!("{name}.go"), "");
        fs::set_permissions(go, Permissions::from_mode(0o666)).unwrap();
        kind.start(name, &shared)
    });
    wait_for_beats(&shared, "runaway");
    let [id, neighbour] =
        ["runaway", "neighbour"].map(|name| status_of(&daemon, name)["id"].clone());
    let started = daemon
        .wait_for_record(json!({"event": "started", "kind": "sandbox", "sandbox": {"id": id}}));
    assert!(contains(&started["coverage"], &coverage), "{started}");
    if kind.has_engine() {
        assert_capture(&daemon, &started, can_capture);
    }
    if is_held {
        assert_saved(&daemon, id.as_str().unwrap());
    }
    let mut trial = Trial { kind, daemon, shared, id: id.as_str().unwrap().into() };

    // A pause outlives the daemon, and the next one can undo it.
    assert_done_by(&trial.order("pause"), pause);
    trial.assert_contained();
    let saved = trial.daemon.state_dir().join("breakers.json");
    let is_saved = || fs::read_to_string(&saved).is_ok_and(|text| text.contains(r#""means":""#));
    wait_until("the pause to be saved", is_saved);
    trial.daemon.crash();
    trial.daemon.restart();
    trial.assert_contained();
    assert_done_by(&trial.order("resume"), pause);
    trial.assert_free();

    // So can one whose config knows nothing of the sandbox, and follows another engine.
    assert_done_by(&trial.order("pause"), pause);
    trial.daemon.write_config(ANOTHER);
    trial.daemon.restart();
    trial.assert_contained();
    assert_eq!(trial.order("resume")["outcome"], "done");
    trial.assert_free();
    trial.daemon.write_config(&kind.config());
    trial.daemon.restart();

    // So can `unload`, which has no config.
    assert_done_by(&trial.order("pause"), pause);
    trial.assert_contained();
    trial.daemon.command(&["unload"]).env_remove("SIDECAR_CONFIG").run().success();
    trial.assert_free();
    trial.daemon.restart();
    assert_eq!(
        trial.daemon.records(json!({"kind": "alert", "level": "critical"})),
        [] as [Value; 0]
    );

    trial.shared.write("runaway.go", "go");
    let alert = trial.daemon.wait_for_record(json!({"kind": "alert", "level": "critical"}));
    assert_eq!((&alert["sandbox"]["id"], &alert["rule"]), (&id, &json!("limit.memory")), "{alert}");
    assert_done_by(
        &trial.daemon.wait_for_record(json!({"action": "pause", "alert": alert["seq"]})),
        pause,
    );
    trial.assert_contained();

    assert_done_by(&trial.order("kill"), kill);
    let last = beats(&trial.shared, "runaway");
    wait_for_beats(&trial.shared, "neighbour");
    assert_eq!(beats(&trial.shared, "runaway"), last);
    wait_until("its engine to have it as ended", || kind.is_paused("runaway") != Some(true));

    let Trial { mut daemon, .. } = trial;
    assert_eq!(daemon.get("/readyz").status, 200);
    daemon.stop().expect_code(0);
    for touch in
        [json!({"kind": "response"}), json!({"level": "warning"}), json!({"level": "critical"})]
    {
        let touched =
            daemon.records(touch).into_iter().find(|record| record["sandbox"]["id"] == neighbour);
        assert_eq!(touched, None);
    }
    daemon.run(&["log", "verify"]).success();
    daemon
}

/// The coverage of a sandbox that shares the host's kernel.
pub fn whole() -> Value {
    json!({"syscalls": "killed", "network": "refused"})
}
