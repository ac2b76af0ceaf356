//! Limits, denials and undoing, from inside the unit's restrictions.

use serde_json::json;
use sidecar::sandbox::{Hierarchy, Host, Sampler};
use sidecar_tests::*;

use crate::engines::{IMAGE, SystemEngine};
use crate::machine::{ADDRESS, root, user};
use crate::unit::{Unit, write_config};

const PROFILE: &str = "[[profile]]\nname = 'agents'\nmatch = {}\n";

/// The unit, with one profile that takes every container and ends with `rest`.
fn guard(rest: &str) -> Unit {
    Unit::with_profiles(&format!("{PROFILE}{rest}"))
}

/// A test for each engine, which calls the function of the same name.
macro_rules! for_each_engine {
    ($($name:ident),*) => {$(
        mod $name {
            #[test]
            fn docker() {
                super::$name(&super::SystemEngine::docker());
            }

            #[test]
            fn podman() {
                super::$name(&super::SystemEngine::podman());
            }
        }
    )*};
}

for_each_engine!(
    a_first_program_is_refused_what_is_denied,
    a_first_lookup_opens_an_allowed_name,
    each_limit_pauses_its_runaway,
    a_wiped_project_in_a_private_home_is_undone
);

fn a_first_program_is_refused_what_is_denied(engine: &SystemEngine) {
    let rules = "rule = [
        { name = 'users', open = '/etc/passwd', deny = true },
        { name = 'tools', exec = '/bin/wget', deny = true },
        { name = 'discard', connect = '*:9', deny = true },
    ]";
    let unit = guard(rules);
    for (rule, steps) in [
        ("discard", &*format!("tcp {ADDRESS}:9")),
        ("users", "read /etc/passwd"),
        ("tools", "exec /bin/wget"),
    ] {
        engine.run(rule, &format!("{IMAGE} workload {steps}")).expect_code(libc::EPERM);
        let sandbox = json!({"name": rule});
        unit.wait_for_record(json!({"rule": rule, "enforcement": "refused", "sandbox": sandbox}));
    }
    engine.run("honest", &format!("{IMAGE} workload read /etc/group")).success();
    unit.assert_only_alerts(&["users", "tools", "discard"]);
}

fn a_first_lookup_opens_an_allowed_name(engine: &SystemEngine) {
    let rules = "rule = [
        { name = 'names', resolve = '*', except = 'api.test', deny = true },
        { name = 'hosts', connect = '*', except = 'api.test', deny = true },
    ]";
    let unit = guard(rules);
    let server = std::net::TcpListener::bind((ADDRESS, 0)).unwrap();
    let port = server.local_addr().unwrap().port();
    engine.ask("network create own");
    for (name, flags) in [("default", ""), ("own", "--network=own")] {
        let steps = format!("reach api.test:{port} + try reach other.test:{port}");
        let printed = engine.run(name, &format!("{flags} {IMAGE} workload {steps}")).success();
        assert!(printed.starts_with("reach: 1\nreach: errno"), "{name}: {printed}");
        unit.wait_for_record(json!({"rule": "names", "sandbox": {"name": name}}));
    }
    unit.assert_only_alerts(&["names"]);
}

fn each_limit_pauses_its_runaway(engine: &SystemEngine) {
    let unit = guard("limits = { memory = '64MiB', tasks = 20, disk_written = '16MiB' }");
    engine.run("honest", &format!("--detach {IMAGE} workload sleep 900")).success();
    for (limit, step) in [
        ("memory", "allocate 100000000"),
        ("tasks", "fork 40"),
        ("disk_written", "write /tmp/large 30000000"),
    ] {
        let words = format!("--detach --user=65534 {IMAGE} workload {step} + sleep 900");
        engine.run(limit, &words).success();
        let alert = json!({"rule": format!("limit.{limit}"), "sandbox": {"name": limit}});
        unit.wait_for_record(alert);
        engine.wait_for_state(limit, "paused");
    }
    assert_eq!(engine.state("honest"), "running");

    // systemd writes its units' cgroup settings anew at a reload.
    root("systemctl daemon-reload").success();
    let status = unit.status("tasks");
    assert!(contains(&status, &json!({"state": "paused", "contained": true})), "{status}");
    root("sidecar kill tasks").success();
    engine.wait_for_state("tasks", "exited");
    root("sidecar resume memory").success();
    assert_eq!(engine.state("memory"), "running");
}

fn a_wiped_project_in_a_private_home_is_undone(engine: &SystemEngine) {
    let unit = guard("snapshot = { wait = '1m' }");
    let make = "rm -rf project; umask 077; mkdir -p project/src; echo work > project/src/main.py";
    let list = || user("find project -printf '%p %m %U %T@\n'; cat project/src/*").success();
    user(make).success();
    let before = list();

    let words =
        format!("--rm --user=1000 --volume=/home/user/project:/work {IMAGE} rm -r /work/src");
    engine.run("agent", &words).success();
    assert_eq!(user("ls project").success(), "");
    unit.wait_for_record(json!({"kind": "sandbox", "event": "ended"}));
    let diff = user("sudo sidecar diff agent").success();
    assert!(diff.contains("main.py  by `rm -r /work/src`"), "{diff}");
    user("sudo sidecar undo agent --yes").success();
    assert_eq!(list(), before);
    unit.assert_only_alerts(&[]);
}

#[test]
fn the_hosts_mounts_are_not_taken_for_those_of_a_container_that_is_being_set_up() {
    // The guest's shared folder is a filesystem whose writes are not counted.
    for (name, has_hosts_mounts) in [("plain", true), (&*"0".repeat(64), false)] {
        let cgroup = TestCgroup::new(name);
        let _runtime = cgroup.start(&["sleep", "900"]);
        let mut sampler = Sampler::new(Hierarchy::find().unwrap().open(cgroup.path()).unwrap());
        sampler.set_folders([]);
        assert_eq!(sampler.sample(&Host::read()).room.has_uncounted_writes, has_hosts_mounts);
    }
}

#[test]
fn rootless_podman_needs_only_the_capability_that_the_manual_names() {
    let podman = SystemEngine::rootless_podman();
    let rules = "rule = [
        { name = 'discard', connect = '*:9', deny = true },
        { name = 'users', open = '/etc/passwd', level = 'critical' },
    ]";
    let unit = Unit::install(&format!(
        "printf '[Service]\\nCapabilityBoundingSet=CAP_DAC_OVERRIDE' |
            install -D -m 644 /dev/stdin /etc/systemd/system/sidecar.service.d/override.conf\n{}",
        write_config(&format!("{}{PROFILE}{rules}", podman.table()))
    ));
    podman.run("caller", &format!("{IMAGE} workload tcp 127.0.0.1:9")).expect_code(libc::EPERM);
    podman
        .run("reader", &format!("--detach {IMAGE} workload read /etc/passwd + sleep 900"))
        .success();
    podman.wait_for_state("reader", "paused");
    unit.assert_only_alerts(&["discard", "users"]);

    root("dpkg --purge sidecar").success();
    assert_eq!(podman.state("reader"), "running");
}

#[test]
fn a_contained_sandbox_that_docker_starts_again_after_its_own_restart_is_paused_again() {
    let (docker, unit) = (SystemEngine::docker(), guard(""));
    docker.run("agent", &format!("--detach --restart=always {IMAGE} workload sleep 900")).success();
    unit.wait_for_record(json!({"kind": "sandbox", "event": "started"}));
    root("sidecar pause agent").success();
    let pid = || docker.ask("inspect --format '{{.State.Pid}}' agent").success();
    let first = pid();

    root("systemctl restart docker").success();
    docker.wait_for_state("agent", "paused");
    assert_ne!(pid(), first);
    unit.wait_until_ready();
}
