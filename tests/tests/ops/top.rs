//! `sidecar top` in a real terminal: a tmux of the test's own.

use serde_json::json;
use sidecar_tests::*;

struct Tmux {
    scratch: Scratch,
}

impl Tmux {
    /// Runs `top` in a shell that then tells its exit status, and whether the terminal's modes are as they were.
    fn top(daemon: &Daemon, variables: &str) -> Self {
        let tmux = Self { scratch: Scratch::new() };
        let script = format!(
            r#"before=$(stty -g)
            {variables} sh -c 'echo $$ > {}; exec "$@"' - '{}' top --state-dir {}
            echo "ended with $?"
            [ "$before" = "$(stty -g)" ] && echo modes restored
            sleep 300"#,
            tmux.scratch.join("pid"),
            sidecar().display(),
            daemon.state_dir().display(),
        );
        let script = tmux.scratch.write("top.sh", script);
        tmux.run(&["new-session", "-d", "-x", "120", "-y", "40", "sh", &script]);
        tmux.wait_for("q quit");
        tmux
    }

    fn run(&self, arguments: &[&str]) -> String {
        let mut tmux = self.scratch.command("tmux");
        tmux.args(["-u", "-f", "/dev/null", "-S", &self.scratch.join("socket")]).args(arguments);
        tmux.env_remove("NO_COLOR").env_remove("TMUX").env("LC_ALL", "C.UTF-8").run().success()
    }

    fn press(&self, key: &str) {
        self.run(&["send-keys", key]);
    }

    /// Waits for `text`, and returns the screen.
    #[track_caller]
    fn wait_for(&self, text: &str) -> String {
        let mut last = String::new();
        wait_for(&format!("{text:?} on the screen"), || {
            let screen = self.run(&["capture-pane", "-p"]);
            if std::mem::replace(&mut last, screen.clone()) != screen {
                println!("{screen}");
            }
            screen.contains(text).then_some(screen)
        })
    }

    fn has_colour(&self) -> bool {
        let screen = self.run(&["capture-pane", "-p", "-e"]);
        screen.contains("\x1b[38;")
            || (31..38).any(|code| screen.contains(&format!("\x1b[{code}m")))
    }

    #[track_caller]
    fn assert_restored(&self, status: i32) {
        assert!(self.wait_for("modes restored").contains(&format!("ended with {status}")));
        assert_eq!(
            self.run(&["display", "-p", "#{alternate_on} #{cursor_flag} #{wrap_flag}"]),
            "0 1 1"
        );
    }
}

#[test]
fn a_tripped_sandbox_is_shown_inspected_and_resumed_after_a_yes() {
    let cgroup = TestCgroup::new("a\x1b]2;x\x07日本");
    let secret = cgroup.files().write("secret\x1b[2J", "");
    let rule = "rule = [{ name = 'keys', open = 'secret*', level = 'critical' }]";
    let glob = format!("{}/a*", cgroup.relative_path().rsplit_once('/').unwrap().0);
    let config = format!("[[profile]]\nname = 'coder'\nmatch.cgroups = '{glob}'\n{rule}");
    let daemon = Daemon::new().config(&config).start();
    let _work = cgroup.start(&["opens", "/dev/null", "forever", "rate=50"]);
    let tmux = Tmux::top(&daemon, "");
    assert!(tmux.wait_for("█").contains(r"> a\u{1b}]2;x\u{7}日本  running"));
    assert!(tmux.has_colour());

    let _read = cgroup.start(&["read", &secret]);
    tmux.wait_for("CONTAINED");
    tmux.press("Enter");
    assert!(tmux.wait_for("Why: ").contains(r"secret\u{1b}[2J"));
    tmux.wait_for(" CRIT a");
    tmux.wait_for("opens/s");
    assert_ne!(tmux.run(&["display", "-p", "#{pane_title}"]), "x");

    tmux.run(&["resize-window", "-x", "24", "-y", "5"]);
    tmux.press("r");
    tmux.wait_for("…? y/n");
    tmux.press("n");
    tmux.run(&["resize-window", "-x", "100", "-y", "30"]);
    tmux.wait_for("↑↓ scroll");
    assert!(cgroup.is_frozen());
    tmux.press("r");
    tmux.press("y");
    tmux.wait_for("half open");
    assert!(!cgroup.is_frozen());
    daemon.wait_for_record(json!({"action": "resume", "reason": "asked for in sidecar top"}));
    tmux.press("q");
    tmux.assert_restored(0);
}

#[test]
fn it_outlasts_its_daemon_and_gives_the_terminal_back_on_a_signal() {
    let cgroup = TestCgroup::new("agent");
    let mut daemon = Daemon::new().args(&["--cgroup", cgroup.path()]).start();
    let tmux = Tmux::top(&daemon, "NO_COLOR=1");
    daemon.stop();
    assert!(tmux.wait_for("no daemon is running").contains("NO ANSWER"));
    assert!(!tmux.has_colour());
    daemon.restart();
    tmux.wait_for("sidecar  ready");

    let kill = format!("kill -TERM $(cat {})", tmux.scratch.join("pid"));
    tmux.scratch.command("sh").args(["-c", &kill]).run().success();
    tmux.assert_restored(143);

    assert!(daemon.run(&["top"]).expect_code(2).stderr.contains("needs a terminal"));
    assert_eq!(daemon.run(&["top", "--json"]).json()["sandboxes"][0]["name"], "agent");
}

#[test]
fn unknown_sequences_and_pasted_text_are_dropped_whole() {
    let cgroups = ["a", "b", "c"].map(TestCgroup::new);
    let args: Vec<_> = cgroups.iter().flat_map(|one| ["--cgroup", one.path()]).collect();
    let daemon = Daemon::new().args(&args).start();
    let tmux = Tmux::top(&daemon, "");
    let send = |bytes| tmux.run(&["send-keys", "-l", bytes]);
    send("\x1b[1;5q\x1b[B");
    tmux.wait_for("> b ");
    send("\x1b[F");
    tmux.wait_for("> c ");
    send("\x1bOA\r");
    tmux.wait_for("esc back");
    send("\x1b");
    tmux.wait_for("> b ");

    tmux.press("p");
    tmux.wait_for("Pause b? y/n");
    tmux.run(&["set-buffer", "yes", ";", "paste-buffer", "-p"]);
    // The first of these answers the question, unless the pasted text has.
    send("qk");
    tmux.wait_for("> a ");
    assert!(!cgroups[1].is_frozen());
    send("q");
    tmux.assert_restored(0);
}

#[test]
fn it_comes_back_from_a_suspension_and_ends_when_its_terminal_closes() {
    let cgroup = TestCgroup::new("agent");
    let daemon = Daemon::new().args(&["--cgroup", cgroup.path()]).start();
    // In a session of its own, it gets no SIGHUP.
    let tmux = Tmux::top(&daemon, "setsid -w");
    let pid = std::fs::read_to_string(tmux.scratch.join("pid")).unwrap();
    let stat = || std::fs::read_to_string(format!("/proc/{}/stat", pid.trim())).unwrap_or_default();
    tmux.press("C-z");
    wait_for("top to stop", || stat().contains(") T ").then_some(()));
    let is_restored = || tmux.run(&["display", "-p", "#{alternate_on} #{cursor_flag}"]) == "0 1";
    wait_for("the shell's screen", || is_restored().then_some(()));
    tmux.scratch.command("sh").args(["-c", &format!("kill -CONT {pid}")]).run().success();
    tmux.wait_for("> agent");
    tmux.press("Enter");
    tmux.wait_for("esc back");

    tmux.run(&["kill-server"]);
    wait_for("top to end", || (stat().is_empty() || stat().contains(") Z ")).then_some(()));
}
