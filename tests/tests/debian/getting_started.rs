//! The page's own commands, as an ordinary user types them.

use std::fs;

use serde_json::json;
use sidecar_tests::*;

use crate::conformance::assert_done_by;
use crate::engines::SystemEngine;
use crate::machine::{root, user, user_command};
use crate::unit::Unit;

const PAGE: &str = include_str!("../../../docs/first-steps/getting-started.md");

/// The page's blocks of code in `language`.
fn blocks(language: &str) -> impl Iterator<Item = &'static str> {
    PAGE.split("```").filter_map(move |block| block.strip_prefix(language)?.strip_prefix('\n'))
}

/// The page's shell commands that are yet to be run.
struct Commands(Vec<&'static str>);

impl Commands {
    fn new() -> Self {
        Self(blocks("sh").flat_map(str::lines).collect())
    }

    /// Takes the next, which must begin with `start`.
    #[track_caller]
    fn take(&mut self, start: &str) -> &'static str {
        let line = self.0.remove(0);
        assert!(line.starts_with(start), "the page has `{line}` in place of `{start}`");
        line
    }

    /// Runs the next, which must begin with `start` and print each of `expected`.
    #[track_caller]
    fn run(&mut self, start: &str, expected: &[&str]) {
        let printed = user(self.take(start)).success();
        expected.iter().for_each(|text| assert!(printed.contains(text), "{text} in:\n{printed}"));
    }

    /// Runs the next until it prints `expected`. A person types more slowly than the daemon acts.
    #[track_caller]
    fn repeat(&mut self, start: &str, expected: &str) -> String {
        let line = self.take(start);
        wait_for(&format!("`{line}` to print {expected}"), || {
            Some(user(line).success()).filter(|printed| printed.contains(expected))
        })
    }

    /// Steps 1 and 2, up to the daemon's start.
    fn try_the_host(&mut self) {
        self.run("sudo sidecar doctor", &["Docker 26"]);
        fs::write("/home/user/sidecar.toml", blocks("toml").next().unwrap()).unwrap();
        self.run("sidecar check", &["coder"]);
    }

    /// Steps 3 to 6.
    fn pause_and_free_an_agent(mut self, unit: &Unit, docker: &SystemEngine) {
        self.run("docker run", &[]);
        let status = self.repeat("sudo sidecar status", "agent-1");
        assert!(["running", "closed", "learning"].iter().all(|it| status.contains(it)), "{status}");
        self.run("docker exec", &[]);
        let pause = unit.wait_for_record(json!({"kind": "response", "action": "pause"}));
        assert_done_by(&pause, "engine");
        let by_docker = pause["means"] == "engine";
        self.repeat("docker ps", if by_docker { "(Paused)" } else { "agent-1" });

        look_at_top(self.take("sudo sidecar top"));
        self.run("sudo sidecar log show", &["cat /secrets/key", "secrets", "pause"]);
        self.run("sudo sidecar log report", &["<html", "/secrets/key"]);
        self.run("sudo sidecar log verify", &[]);

        assert_eq!(docker.ask("unpause agent-1").code == 0, by_docker);
        docker.wait_for_state("agent-1", "paused");
        self.run("sudo sidecar resume", &[]);
        assert_eq!(docker.state("agent-1"), "running");
        self.run("docker rm", &[]);
        assert_eq!(self.0, [""; 0]);
    }
}

/// Runs `line` on a terminal until that shows the agent, and quits.
fn look_at_top(line: &str) {
    let script = format!(
        "rm -f screen
        (until grep -qs agent-1 screen; do sleep 0.2; done; printf q) |
            TERM=xterm script --quiet --flush --return --command 'stty rows 40 cols 120; {line}' screen"
    );
    let screen = user(&script).success();
    assert!(screen.contains("CONTAINED"), "{screen:?}");
}

#[test]
fn the_page_works_with_the_packages_daemon() {
    let (docker, unit, mut page) = (SystemEngine::docker(), Unit::install(""), Commands::new());
    page.try_the_host();
    page.take("sudo sidecar watch");
    let of_systemd = root("journalctl --quiet --invocation=0 --unit=sidecar --priority=notice");
    assert_eq!(of_systemd.success(), "");
    unit.add_to_config(blocks("toml").next().unwrap());
    page.pause_and_free_an_agent(&unit, &docker);
}

#[test]
fn the_page_works_with_a_daemon_in_a_terminal() {
    let (docker, unit, mut page) = (SystemEngine::docker(), Unit::install(""), Commands::new());
    root("systemctl stop sidecar; rm -r /var/lib/sidecar").success();
    page.try_the_host();
    let mut watch = user_command(&format!("exec {}", page.take("sudo sidecar watch"))).start();
    unit.wait_until_ready();
    page.pause_and_free_an_agent(&unit, &docker);
    watch.signal(libc::SIGINT);
    watch.wait().expect_code(0);
}

#[test]
fn the_demo_works() {
    let printed = user(&format!("sudo {} demo", sidecar().display())).success();
    assert!(printed.contains("paused"), "{printed}");
}
