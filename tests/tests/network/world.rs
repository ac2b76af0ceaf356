//! The engine, resolver and servers that the tests share. Each test has a daemon and containers of its own.

use std::sync::LazyLock;

use serde_json::{Value, json};
use sidecar_tests::{Container, Daemon, Engine, Output, Plan, Process};

/// No records.
pub const NONE: [Value; 0] = [];
pub const RESOLVER: &str = "172.30.0.1:53";
/// How many names `N.many.test` there are. Each has the address `10.9.1.N`, and the alias `N.alias.test`.
pub const MANY: usize = 200;
/// A user-defined network, on which containers get Docker's embedded resolver.
pub const USER_NETWORK: [&str; 2] = ["--network", "user"];

/// Every address in `10.9.0.0/16` echoes on TCP ports 80 and 443, and answers 1,000 bytes with 3,000 on port 81.
pub struct World {
    pub resolver: Process,
    _servers: [Process; 3],
    pub engine: Engine,
}

impl World {
    pub fn new() -> Self {
        let engine = Engine::start();
        engine.add_network("10.9.0.1/16");
        let mut records = format!(
            "host-record=api.test,10.9.0.2\nhost-record=other.test,10.9.0.3\nhost-record=many.test,10.9.0.4\n\
             host-record=both.test,10.9.0.5,{}\nhost-record=proxy.internal,10.9.0.6\n\
             host-record=db.svc.cluster.test,queue.prod.svc.cluster.test,10.9.0.8\n",
            Engine::GATEWAY_V6
        );
        for n in 0..MANY {
            records += &format!("host-record={n}.many.test,10.9.1.{n}\n");
            records += &format!("host-record={n}.cdn.test,10.9.2.{n}\n");
            records += &format!("cname={n}.alias.test,{n}.cdn.test\n");
            records += &format!("host-record=large.test,10.9.3.{n}\n");
        }
        let records = engine.files().write("records", records);
        let resolver = engine.resolver(&[&format!("--conf-file={records}")]);
        let servers = ["[::]:80", "[::]:443", "[::]:81 request=1000 reply=3000"]
            .map(|server| engine.serve(&words(&format!("listen-tcp {server}"))));
        Self { resolver, _servers: servers, engine }
    }
}

pub fn world() -> &'static World {
    static WORLD: LazyLock<World> = LazyLock::new(|| {
        let world = World::new();
        world.engine.docker(&["network", "create", "--subnet", "172.31.0.0/16", "user"]).success();
        world
    });
    &WORLD
}

pub fn engine() -> &'static Engine {
    &world().engine
}

/// A config whose one profile guards the containers named `PREFIX*`.
pub fn profile(prefix: &str, rest: &str) -> String {
    format!("[[profile]]\nname = '{prefix}'\nmatch = {{ names = ['{prefix}*'] }}\n{rest}")
}

/// A daemon with that config.
pub fn guard(prefix: &str, rest: &str) -> Daemon {
    Daemon::new().engine(engine()).config(&profile(prefix, rest)).start()
}

pub fn rule(name: &str, keys: &str) -> String {
    format!("[[profile.rule]]\nname = '{name}'\n{}\n", keys.replace("; ", "\n"))
}

/// The rule `egress`, which denies every destination but those in `allowed`.
pub fn allow_list(allowed: &[&str]) -> String {
    rule("egress", &format!("connect = '*'; except = {allowed:?}; deny = true"))
}

pub fn words(text: &str) -> Vec<&str> {
    text.split_whitespace().collect()
}

/// One step for each of `items`.
pub fn each<T>(items: impl IntoIterator<Item = T>, step: impl Fn(T) -> String) -> String {
    items.into_iter().map(step).collect::<Vec<_>>().join(" + ")
}

/// Runs the workload's `steps` as a container's first process.
pub fn run(plan: Plan, steps: &str) -> Output {
    plan.flags(&["--env", &format!("WORKLOAD_STEPS={steps}")]).run(&["workload"])
}

pub fn start(plan: Plan, steps: &str) -> Container {
    plan.flags(&["--env", &format!("WORKLOAD_STEPS={steps}")]).start(&["workload"])
}

pub fn exec(container: &Container, steps: &str) -> Output {
    container.exec(&["env", &format!("WORKLOAD_STEPS={steps}"), "/bin/workload"])
}

/// Waits for the sandbox `name` to end, after which all its records are in the log, and gives its totals.
#[track_caller]
pub fn totals(daemon: &Daemon, name: &str) -> Value {
    let ended = json!({"kind": "sandbox", "event": "ended", "sandbox": {"name": name}});
    daemon.wait_for_record(ended)["totals"].take()
}

/// The records of the flows of `name` that have ended.
pub fn flows(daemon: &Daemon, name: &str) -> Vec<Value> {
    daemon.records(json!({"kind": "connect", "event": "ended", "sandbox": {"name": name}}))
}

/// The alerts that rules have raised for `name`, above `info`.
pub fn alerts(daemon: &Daemon, name: &str) -> Vec<Value> {
    let mut alerts = daemon.records(json!({"kind": "alert", "sandbox": {"name": name}}));
    alerts.retain(|alert| alert["level"] != "info");
    alerts
}
