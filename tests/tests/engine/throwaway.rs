//! The container behind `sidecar run --image`.

use futures_util::StreamExt;
use sidecar::engine::docker::{Docker, Ended, Output, Plan, Throwaway};
use sidecar::engine::{Bind, Error};
use sidecar_tests::Engine;
use tokio::io::AsyncWriteExt;

use crate::MIB;
use crate::audit::audit;

fn script(text: &str) -> Plan {
    Plan::new(Engine::IMAGE, ["sh", "-c", text])
}

async fn create(engine: &Engine, plan: &Plan) -> Result<Throwaway, Error> {
    Throwaway::create(&Docker::at(&engine.host()), plan).await
}

async fn run(engine: &Engine, plan: &Plan, input: &str) -> (String, String, Ended) {
    let container = create(engine, plan).await.unwrap();
    let mut streams = container.start().await.unwrap();
    if !input.is_empty() {
        streams.stdin.write_all(input.as_bytes()).await.unwrap();
        streams.stdin.shutdown().await.unwrap();
    }
    let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
    while let Some(piece) = streams.output.next().await {
        match piece.unwrap() {
            Output::Stdout(bytes) => stdout.extend(bytes),
            Output::Stderr(bytes) => stderr.extend(bytes),
        }
    }
    let ended = container.wait().await.unwrap();
    container.remove().await.unwrap();
    (String::from_utf8(stdout).unwrap(), String::from_utf8(stderr).unwrap(), ended)
}

fn containers_and_volumes(engine: &Engine) -> String {
    let volumes = engine.docker(&["volume", "ls", "--quiet"]).success();
    engine.docker(&["ps", "--all", "--format", "{{.Names}}"]).success() + &volumes
}

#[tokio::test]
async fn input_output_and_status_pass_through() {
    let engine = Engine::start();
    let source = engine.files().write("given", "mounted\n").into();
    let binds = vec![Bind { destination: "/given".into(), source, writable: false }];
    let plan =
        Plan { env: vec!["WHO=me".into()], binds, ..script("cat - /given; echo $WHO >&2; exit 3") };
    let ended = Ended { status: 3, out_of_memory: false };
    assert_eq!(
        run(&engine, &plan, "piped\n").await,
        ("piped\nmounted\n".into(), "me\n".into(), ended)
    );
    assert_eq!(containers_and_volumes(&engine), "");
}

#[tokio::test]
async fn it_is_confined_by_default_whatever_the_image_says() {
    let engine = Engine::start();
    engine.docker(&["create", "--name", "base", Engine::IMAGE, "true"]).success();
    let changes = ["-c", "USER nobody", "-c", "VOLUME /data", "-c", r#"ENTRYPOINT ["false"]"#];
    engine.docker(&[&["commit"], &changes[..], &["base", "own"]].concat()).success();
    let checks = "ls /sys/class/net; pwd; cp /bin/true . && ./true && touch /tmp/a && echo scratch; \
        grep -E 'CapBnd|NoNewPrivs' /proc/self/status; grep -c -e ' / [a-z0-9]* ro' -e '^tmpfs /data ' /proc/mounts; \
        workload write big 99000000";
    let plan = Plan { image: "own".into(), ..script(checks) };
    let (stdout, stderr, _) = run(&engine, &plan, "").await;
    let confined =
        "lo\n/work\nscratch\nCapBnd:\t0000000000000000\nNoNewPrivs:\t1\n2\nwrite: errno 28\n";
    assert_eq!((&stdout[..], &stderr[..]), (confined, ""));

    let container = create(&engine, &plan).await.unwrap();
    audit(&engine.host(), &[&container.description().name]).success();
}

#[tokio::test]
async fn a_kill_at_the_memory_limit_is_told_apart() {
    let engine = Engine::start();
    let plan = Plan { memory: 32 * MIB, ..script("exec workload allocate 100000000") };
    assert_eq!(run(&engine, &plan, "").await.2, Ended { status: 137, out_of_memory: true });
}

#[tokio::test]
async fn it_is_removed_when_paused_dropped_or_unable_to_start() {
    let engine = Engine::start();
    let paused = create(&engine, &script("sleep 900")).await.unwrap();
    drop(paused.start().await.unwrap());
    engine.docker(&["pause", &paused.description().id]).success();
    paused.remove().await.unwrap();

    let broken = create(&engine, &Plan::new(Engine::IMAGE, ["no-such-program"])).await.unwrap();
    assert!(broken.start().await.err().unwrap().to_string().contains("no-such-program"));
    drop(broken);

    let missing = create(&engine, &Plan::new("absent:1", ["true"])).await.err().unwrap();
    assert!(missing.to_string().contains("`docker pull absent:1`"));
    assert_eq!(containers_and_volumes(&engine), "");
}

#[tokio::test]
async fn only_a_dead_runs_container_is_swept() {
    let engine = Engine::start();
    let living = create(&engine, &script("true")).await.unwrap();
    let same_pid_later = format!("{}0", living.description().labels["sidecar.run"]);
    let left = engine.container("sidecar-run-left").label("sidecar.run", &same_pid_later).idle();
    let stranger = engine.container("stranger").label("sidecar.run", &same_pid_later).idle();

    create(&engine, &script("true")).await.unwrap().remove().await.unwrap();
    assert_eq!([left.state(), stranger.state()], ["removed", "running"]);
    assert!(containers_and_volumes(&engine).contains(&living.description().name));
}
