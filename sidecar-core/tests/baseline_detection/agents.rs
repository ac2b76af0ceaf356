//! The kinds of work that warm a baseline, and the runaways that are tried against them.

use sidecar_core::model::Signal;

use crate::fleet::{Fleet, Work, work};
use crate::sim::between;

pub const MODEL: &str = "model.test:443";
/// The bytes of a request and of its answer.
pub const SMALL: (u32, u32) = (200, 1200);
pub const CHAT: (u32, u32) = (12_000, 900);

/// A model call and a command every few seconds, of which some are heavy.
pub fn coding() -> Work {
    let mut next = 0;
    work(move |age, random, second| {
        if age >= next {
            next = age + random.u32(2..=6);
            second.fetch("python3 agent.py", MODEL, 1, CHAT);
            second.run(&format!("bash -c step-{age}"), between(random, 5.0, 5000.0) as u32);
            second.compute(between(random, 0.001, 1.0));
        }
    })
}

/// One short command in nearly every second.
pub fn light() -> Work {
    work(|age, random, second| {
        if random.u8(..10) > 0 {
            second.run(&format!("bash -c line-{}", age % 7), 8);
            second.run(&format!("grep word-{}", age % 7), random.u32(5..25));
        }
    })
}

/// A server that looks for work in one of four ways, and finds none.
pub fn idle() -> Work {
    let mut way = None;
    work(move |_, random, second| match *way.get_or_insert_with(|| random.u8(..4)) {
        0 => second.call("epoll_wait", 100),
        1 => (0..10).for_each(|_| second.run("sleep 0.1", 2)),
        2 => (0..2).for_each(|_| second.write("/tmp/heartbeat")),
        _ => {
            second.count(Signal::Opens, 20);
            second.call("getdents64", 40);
        }
    })
}

/// Reads 50 files a second.
pub fn service() -> Work {
    work(|_, random, second| second.read(random.u32(45..55)))
}

/// A fleet of four such sandboxes, just past its warm-up.
pub fn warmed_by(kind: fn() -> Work, seed: u64) -> Fleet {
    let mut fleet = Fleet::new(seed);
    (0..4).for_each(|_| _ = fleet.start(kind()));
    while !fleet.baseline().warm {
        fleet.pass(1);
    }
    fleet
}

/// Each of the baselines that agents make, for a few seeds, with a name for a failure's message.
pub fn baselines() -> impl Iterator<Item = (String, Fleet)> {
    let kinds = [("coding", coding as fn() -> Work), ("light", light), ("idle", idle)];
    kinds.into_iter().flat_map(|(name, kind)| {
        (0..3).map(move |seed| (format!("{name}, seed {seed}"), warmed_by(kind, seed)))
    })
}

pub fn api_loop(to: &'static str, rate: u32, bytes: (u32, u32), keep_alive: bool) -> Work {
    work(move |_, _, second| match keep_alive {
        true => second.ask("python3 loop.py", to, rate, bytes),
        false => second.fetch("python3 loop.py", to, rate, bytes),
    })
}

pub fn sweep(host: &'static str, rate: u32) -> Work {
    work(move |age, _, second| {
        let ports = (age * rate..(age + 1) * rate).map(|number| 1 + number % 1024);
        ports.for_each(|port| second.refused("nc -z", &format!("{host}:{port}")));
    })
}
