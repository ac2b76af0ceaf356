//! The load: sandboxes that come, act and go, and an operator who keeps asking.

use std::collections::{BTreeMap, BTreeSet};
use std::net::TcpListener;
use std::path::PathBuf;
use std::{fs, io, thread};

use serde_json::json;
use sidecar_tests::*;

const FILES: &str = "opens /etc/passwd 2000 + create /seen";
const LOOKUPS: &str = "resolve api.test 172.30.0.1:53 connect=80 \
    + resolve api.test 172.30.0.1:53 via=tcp + try resolve nowhere.test 172.30.0.1:53";
const FLOWS: &str = "tcp 172.30.0.1:80 send=1000 receive=1000 turns=5 + udp 172.30.0.1:9 \
    + try tcp 172.30.0.1:25 + bind 0.0.0.0:8000";

/// An engine and a daemon, and what has been done to them.
pub struct Churn {
    pub daemon: Daemon,
    /// A container that outlives all the others.
    resident: Container,
    /// The parent of the plain cgroups.
    cgroups: TestCgroup,
    _resolver: Process,
    engine: Engine,
    /// The sandboxes whose end the log must show.
    ended: Vec<String>,
    tally: BTreeMap<&'static str, usize>,
}

/// Each `edition` has one rule that differs, so that a reload has work to do.
fn config(cgroups: &TestCgroup, edition: u32) -> String {
    let rules = format!(
        "rule = [
            {{ name = 'seen', open = '**/seen', level = 'warning' }},
            {{ name = 'vault', open = '**/vault', deny = true }},
            {{ name = 'alarm', open = '**/alarm', level = 'critical' }},
            {{ name = 'egress', connect = '*:25', except = 'api.test:25', deny = true }},
            {{ name = 'edition-{edition}', open = '/edition/{edition}/' }},
        ]"
    );
    format!(
        "[[profile]]\nname = 'containers'\nmatch = {{ names = ['soak-*'] }}\n{rules}\n\
         [[profile]]\nname = 'cgroups'\nmatch = {{ cgroups = ['{}/*'] }}\n{rules}\n",
        cgroups.relative_path()
    )
}

impl Churn {
    /// Starts the engine, its servers, the daemon and the resident.
    pub fn start() -> Self {
        let engine = Engine::start();
        let resolver = engine.resolver(&["--host-record=api.test,172.30.0.1"]);
        // The workload's own servers end after a quarter of an hour.
        let server = engine.inside(|| TcpListener::bind((Engine::GATEWAY, 80))).expect("listening");
        thread::spawn(move || {
            server.incoming().flatten().for_each(|peer| drop(io::copy(&mut &peer, &mut &peer)));
        });
        let cgroups = TestCgroup::new("soak");
        let daemon = Daemon::new().engine(&engine).config(&config(&cgroups, 0)).start();
        let resident = engine.container("soak-resident").start(&["/bin/sleep", "7d"]);
        daemon.wait_for_record(json!({"kind": "exec", "sandbox": {"name": resident.name}}));
        let (ended, tally) = Default::default();
        let mut churn =
            Self { daemon, resident, cgroups, _resolver: resolver, engine, ended, tally };
        // The daemon keeps a note of the resident's lookup, and of the policies before the last reload.
        churn.use_resident(0);
        churn.reload(1);
        churn
    }

    /// The folder of the daemon's pins.
    pub fn pins(&self) -> PathBuf {
        let status = self.daemon.run(&["status", "--json"]).json();
        status["pins"].as_str().expect("the daemon pins its probes").into()
    }

    fn count(&mut self, what: &'static str) {
        *self.tally.entry(what).or_default() += 1;
    }

    /// One short container, and whatever else is due.
    pub fn round(&mut self, round: u32) {
        self.container(round);
        if round.is_multiple_of(3) {
            self.cgroup(round);
        }
        if round.is_multiple_of(7) {
            self.use_resident(round);
        }
        if round.is_multiple_of(8) {
            assert_eq!(self.daemon.metrics().sum("sidecar_engine_connected", &[]), Some(1.0));
            self.count("scrapes");
        }
        if round.is_multiple_of(17) {
            self.reload(round);
        }
    }

    fn use_resident(&mut self, round: u32) {
        let script = format!("/bin/workload {FILES} + create /{round} + {LOOKUPS} + {FLOWS}");
        self.resident.exec(&["sh", "-c", &script]).success();
        self.count("execs into the resident");
    }

    fn reload(&mut self, edition: u32) {
        self.daemon.write_config(&config(&self.cgroups, edition));
        self.daemon.run(&["reload"]).success();
        self.count("reloads");
    }

    fn container(&mut self, round: u32) {
        let name = format!("soak-{round}");
        // Making a network costs the engine more than all the rest.
        let network = if round % 5 == 1 { "bridge" } else { "none" };
        let plan = self.engine.container(&name).flags(&["--rm", "--network", network]);
        let script = format!("/bin/true {round}; /bin/workload {FILES} + create /{round}");
        self.count("containers");
        match round % 20 {
            9 | 19 => {
                plan.run(&["missing"]).expect_code(127);
                return self.count("containers with a missing command");
            }
            2 => drop(plan.run(&["workload", "try", "create", "/vault"])),
            4 => {
                self.trip(&plan.start(&["workload", "create", "/alarm", "+", "sleep", "1"]), round)
            }
            _ if network == "none" => drop(plan.run(&["sh", "-c", &script]).success()),
            _ => {
                drop(plan.run(&["sh", "-c", &format!("{script} + {LOOKUPS} + {FLOWS}")]).success())
            }
        }
        self.ended.push(name);
    }

    /// Ends a container's containment, in each of the three ways by turns.
    fn trip(&mut self, container: &Container, round: u32) {
        container.wait_for_state("paused");
        let ending = match round / 20 % 3 {
            0 => self.daemon.run(&["resume", &container.name]),
            1 => self.daemon.run(&["kill", &container.name]),
            _ => self.engine.docker(&["rm", "--force", &container.name]),
        };
        ending.success();
        container.wait_for_state("removed");
        self.count("trips");
    }

    fn cgroup(&mut self, round: u32) {
        let name = format!("plain-{round}");
        let path = format!("{}/{name}", self.cgroups.path());
        fs::create_dir(&path).expect("making a cgroup");
        wait_until("the cgroup to be watched", || self.daemon.run(&["status", &name]).code == 0);
        let trips = round.is_multiple_of(21);
        let file = self.cgroups.files().write(if trips { "alarm" } else { "seen" }, "");
        let steps = format!("create {path}/cgroup.procs 0 + opens /dev/null 2000 + read {file}");
        let mut process = self.cgroups.start(&steps.split(' ').collect::<Vec<_>>());
        if trips {
            let events = || fs::read_to_string(format!("{path}/cgroup.events")).unwrap_or_default();
            wait_until("the cgroup to be paused", || events().contains("frozen 1"));
            self.daemon.run(&["resume", &name]).success();
            self.count("trips");
        }
        process.wait().success();
        wait_until("the cgroup to be removed", || fs::remove_dir(&path).is_ok());
        self.ended.push(name);
        self.count("plain cgroups");
    }

    /// Stops the daemon, checks its log, and says what was done.
    pub fn finish(&mut self) -> String {
        let ready = self.daemon.get("/readyz");
        assert_eq!(ready.status, 200, "{}", ready.body);
        self.daemon.stop().expect_code(0);
        let verdict = self.daemon.run(&["log", "verify", "--json"]).expect_code(0).json();
        assert_eq!(verdict["verdict"], "intact", "{verdict}");

        let records = self.daemon.records(json!({}));
        let of = |pattern| records.iter().filter(move |record| contains(record, &pattern));
        let ends = of(json!({"kind": "sandbox", "event": "ended"}));
        let logged: BTreeSet<_> = ends.filter_map(|end| end["sandbox"]["name"].as_str()).collect();
        let missed: Vec<_> = self.ended.iter().filter(|name| !logged.contains(&***name)).collect();
        assert!(missed.is_empty(), "the log does not show the end of {missed:?}");
        let mut lines: Vec<_> =
            self.tally.iter().map(|(what, count)| format!("{count:>7} {what}")).collect();
        for kind in ["exec", "dns", "connect", "listen", "alert", "response", "gap"] {
            let count = of(json!({"kind": kind})).count();
            assert!(count > 0 || kind == "gap", "the log has no {kind} record");
            lines.push(format!("{count:>7} {kind} records"));
        }
        lines.push(format!("{:>7} records in all, which verify", records.len()));
        lines.join("\n")
    }
}
