//! What the engines tell of their sandboxes.

use std::io::{BufRead, BufReader, Write};
use std::net::IpAddr;
use std::os::unix::net::UnixListener;
use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use sidecar::engine::cgroup::{Cgroups, describe};
use sidecar::engine::docker::Docker;
use sidecar::engine::{Bind, Details, Discovery, EngineEvent};
use sidecar_core::model::{Description, RunState};
use sidecar_tests::{Engine, Fault, FaultProxy, Scratch, TestCgroup};
use tokio::sync::mpsc;

use crate::hierarchy;

/// A discovery's events. Its task runs only while the test waits for one, as if the daemon were stopped in between.
struct Feed {
    events: mpsc::Receiver<EngineEvent>,
    seen: Vec<EngineEvent>,
}

impl Feed {
    fn of(discovery: &dyn Discovery) -> Self {
        let (sender, events) = mpsc::channel(4);
        tokio::spawn(discovery.run(sender, Arc::new(|sandbox| sandbox.name != "unwanted")));
        Self { events, seen: Vec::new() }
    }

    async fn listed(discovery: &dyn Discovery) -> Self {
        let mut feed = Self::of(discovery);
        feed.skip_to(EngineEvent::Listed).await;
        feed
    }

    async fn find<T>(&mut self, pick: impl Fn(EngineEvent) -> Option<T>) -> T {
        let search = async {
            loop {
                let event = self.events.recv().await.expect("the task goes on");
                self.seen.push(event.clone());
                if let Some(found) = pick(event) {
                    return found;
                }
            }
        };
        let found = tokio::time::timeout(Duration::from_secs(60), search).await;
        found.unwrap_or_else(|_| panic!("waited in vain, and got only {:#?}", self.seen))
    }

    async fn skip_to(&mut self, wanted: EngineEvent) {
        self.find(|event| (event == wanted).then_some(())).await;
    }

    async fn down(&mut self) -> String {
        self.find(|event| if let EngineEvent::Down { why } = event { Some(why) } else { None })
            .await
    }

    async fn details(&mut self, of: &str, ready: impl Fn(&Details) -> bool) -> Details {
        self.find(|event| match event {
            EngineEvent::Detailed { id, details } if id == of && ready(&details) => Some(*details),
            _ => None,
        })
        .await
    }

    fn known(&self, name: &str) -> &Description {
        let first = self.seen.iter().find_map(|event| match event {
            EngineEvent::Known(sandbox) if sandbox.name == name => Some(sandbox),
            _ => None,
        });
        first.unwrap_or_else(|| panic!("{name} is not in {:#?}", self.seen))
    }
}

fn ip(text: &str) -> IpAddr {
    text.parse().unwrap()
}

#[tokio::test]
async fn a_container_is_described_before_it_starts_and_followed_to_its_end() {
    let engine = Engine::start();
    let docker = Docker::at(&engine.host());
    let mut feed = Feed::listed(&docker).await;
    let source = engine.files().write("shared/file", "").replace("/file", "");
    let flags = format!(
        "create --name first -l team=x -w /job -v {source}:/in:ro -v /data --tmpfs /t --dns 192.0.2.53 \
         --add-host DB:192.0.2.7 sidecar-test workload sleep 900"
    );
    let id = engine.docker(&flags.split(' ').collect::<Vec<_>>()).success();

    let early = feed.details(&id, |_| true).await;
    let known = feed.known("first");
    assert_eq!(
        (&known.id, &known.image[..], json!(known.labels)),
        (&id, "sidecar-test", json!({"team": "x"}))
    );
    assert_eq!(
        (early.working_dir.as_deref(), early.runtime.as_deref()),
        (Some("/job"), Some("runc"))
    );
    assert_eq!(
        early.binds,
        [Bind { destination: "/in".into(), source: source.into(), writable: false }]
    );
    assert_eq!(early.disks, [engine.files().path().join("data")]);
    assert_eq!(
        (early.names.resolvers, &early.names.hosts),
        (vec![ip("192.0.2.53")], &vec![("db".into(), ip("192.0.2.7"))])
    );

    engine.docker(&["start", "first"]).success();
    let started = feed.details(&id, |details| !details.addresses.is_empty()).await;
    let files = docker.name_files(&id, None);
    assert_eq!(files.resolvers, [ip("192.0.2.53")]);
    assert!(
        files.hosts.contains(&early.names.hosts[0])
            && files.hosts.contains(&(id[..12].into(), started.addresses[0]))
    );

    engine.docker(&["network", "create", "--internal", "own"]).success();
    engine.docker(&["network", "connect", "own", "first"]).success();
    let joined =
        feed.details(&id, |details| details.addresses.len() > started.addresses.len()).await;
    assert_eq!(files.or_likely(&joined.names).resolvers, [ip("127.0.0.11")]);
    assert_eq!(docker.name_files(&id, None).resolvers, [ip("127.0.0.11")]);

    for command in [
        &["rename", "first", "second"][..],
        &["pause", "second"],
        &["unpause", "second"],
        &["rm", "--force", "second"],
    ] {
        engine.docker(command).success();
    }
    feed.skip_to(EngineEvent::Removed { id }).await;
    assert_eq!(feed.known("second").labels, feed.known("first").labels);
    let states = feed.seen.iter().filter_map(|event| {
        if let EngineEvent::State { state, .. } = event { Some(state.name()) } else { None }
    });
    assert_eq!(states.collect::<Vec<_>>(), ["running", "paused", "running", "stopped"]);
}

#[tokio::test]
async fn containers_that_came_and_went_unseen_are_named() {
    let engine = Engine::start();
    let mut feed = Feed::listed(&Docker::at(&engine.host())).await;
    for name in ["first", "second", "third"] {
        engine.container(name).flags(&["--rm"]).label("of", name).run(&["true"]).success();
    }
    for name in ["first", "second", "third"] {
        let id = feed
            .find(|event| if let EngineEvent::Removed { id } = event { Some(id) } else { None })
            .await;
        let known = feed.known(name);
        assert_eq!(
            (&known.id, &known.image[..], json!(known.labels)),
            (&id, Engine::IMAGE, json!({"of": name}))
        );
    }
}

#[tokio::test]
async fn older_containers_keep_their_image_and_only_wanted_ones_are_inspected() {
    let engine = Engine::start();
    let proxy = FaultProxy::start(&engine);
    engine.docker(&["tag", Engine::IMAGE, "coder:3"]).success();
    let unwanted = engine.container("unwanted").idle();
    let old = engine.container("old").image("coder:3").idle();
    engine.docker(&["rmi", "coder:3"]).success();
    // The engine's history would give the image away.
    proxy.fail("/events", Fault::Silence);

    let mut feed = Feed::listed(&Docker::at(&proxy.host())).await;
    assert_eq!(
        (&feed.known("old").image[..], &feed.known("unwanted").id),
        ("coder:3", &unwanted.id)
    );
    assert!(
        feed.seen.contains(&EngineEvent::State { id: old.id.clone(), state: RunState::Running })
    );
    feed.details(&old.id, |_| true).await;
    assert_eq!(proxy.requests(&format!("{}/json", unwanted.id)), 0);
}

#[tokio::test]
async fn an_outage_is_told_and_what_happened_in_it_is_found() {
    let mut engine = Engine::start();
    engine.stop();
    let mut feed = Feed::of(&Docker::at(&engine.host()));
    assert!(feed.down().await.contains("start Docker"));
    engine.restart();
    let before = engine.container("before").idle();
    feed.skip_to(EngineEvent::State { id: before.id.clone(), state: RunState::Running }).await;

    engine.restart();
    engine.docker(&["rm", "--force", "before"]).success();
    engine.container("brief").flags(&["--rm"]).run(&["true"]).success();
    let during = engine.container("during").idle();
    feed.down().await;
    feed.skip_to(EngineEvent::State { id: during.id, state: RunState::Running }).await;
    feed.skip_to(EngineEvent::Listed).await;
    assert!(feed.seen.contains(&EngineEvent::Removed { id: before.id }));
    assert_eq!(feed.known("brief").image, Engine::IMAGE);
}

#[tokio::test]
async fn an_engine_that_hangs_is_down_until_it_answers() {
    let engine = Engine::start();
    let proxy = FaultProxy::start(&engine);
    let mut feed = Feed::listed(&Docker::at(&proxy.host())).await;
    proxy.fail("", Fault::Silence);
    assert!(feed.down().await.contains("did not answer"));
    proxy.heal();
    feed.skip_to(EngineEvent::Listed).await;
}

/// Podman takes as long on a busy host, and works on at each request that was given up.
#[tokio::test]
async fn an_engine_that_is_slow_to_describe_itself_is_asked_only_once() {
    let engine = Engine::start();
    let proxy = FaultProxy::start(&engine);
    proxy.fail("/version", Fault::Silence);
    proxy.fail("/info", Fault::Delay(Duration::from_secs(16)));
    proxy.fail("/libpod/info", Fault::Status(404));
    let feed = Feed::listed(&Docker::at(&proxy.host())).await;
    assert!(!feed.seen.iter().any(|event| matches!(event, EngineEvent::Down { .. })));
    assert_eq!(["/version", "/info"].map(|path| proxy.requests(path)), [0, 2]);
}

/// A mock, as Docker has no state that its own clients do not know.
#[tokio::test]
async fn one_odd_container_does_not_hide_the_rest() {
    let scratch = Scratch::new();
    let listener = UnixListener::bind(scratch.join("mock.sock")).unwrap();
    std::thread::spawn(move || {
        let mut subscribers = Vec::new();
        for mut client in listener.incoming().flatten() {
            let head: String = BufReader::new(&client)
                .lines()
                .map_while(Result::ok)
                .take_while(|line| !line.is_empty())
                .collect();
            if head.contains("/events") {
                subscribers.push(client);
                continue;
            }
            let body = match head.contains("/containers/json") {
                true => {
                    json!([{"Id": "a1", "Names": ["/odd"], "State": "configured"}, 7, {"Id": "b2", "Names": ["/sound"]}])
                }
                false => json!({"ApiVersion": "1.41"}),
            };
            let _ = write!(client, "HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n{body}");
        }
    });
    let feed = Feed::listed(&Docker::at(&format!("unix://{}", scratch.join("mock.sock")))).await;
    assert_eq!([&feed.known("odd").id, &feed.known("sound").id], ["a1", "b2"]);
}

#[tokio::test]
async fn plain_cgroups_are_found_as_they_come_and_go() {
    let made = TestCgroup::new("jobs");
    let folder = |name| format!("{}/{name}", made.path());
    std::fs::create_dir_all(folder("job-1/inner")).unwrap();
    let cgroups = Cgroups::new(&hierarchy(), [folder("job-*"), folder("*/inner")]).unwrap();
    let mut feed = Feed::listed(&cgroups).await;
    let first = describe(format!("{}/job-1", made.relative_path()).as_ref());
    assert_eq!(feed.seen[1..], [EngineEvent::Known(first.clone()), EngineEvent::Listed]);

    std::fs::create_dir(folder("job-2")).unwrap();
    ["job-1/inner", "job-1"]
        .into_iter()
        .try_for_each(|name| std::fs::remove_dir(folder(name)))
        .unwrap();
    feed.skip_to(EngineEvent::Removed { id: first.id.clone() }).await;
    feed.skip_to(EngineEvent::Listed).await;
    assert_ne!(feed.known("job-2").id, first.id);
}
