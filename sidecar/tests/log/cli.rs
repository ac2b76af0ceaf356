//! `log show` and `log verify`, as a responder runs them.

use std::collections::HashSet;
use std::fs;
use std::io::{BufRead, BufReader};
use std::process::Stdio;

use serde_json::Value;
use sidecar_core::model::{Entry, text};

use crate::support::*;

fn at(time: &str, entry: Entry) -> Entry {
    Entry { time: time.parse().unwrap(), ..entry }
}

fn sample() -> Log {
    let log = Log::new("segment_size = '1k'");
    log.write([
        at("2020-01-05T10:00:00Z", exec("web", "a file")),
        at("2020-01-05T10:00:01.5Z", alert("web", "info", 1)),
        at("2020-01-06T09:00:00Z", alert("web-2", "critical", 2)),
        at("2020-01-06T09:00:00.02Z", pause("web-2", 2)),
        // This name is also how the others' ids begin.
        exec("77", "web"),
    ]);
    log
}

#[test]
fn the_timeline_reads_as_sentences_under_their_day() {
    let expected = "\
-- Sunday 2020-01-05, UTC --
10:00:00.000      0  web           exec      cat 'a file' [/usr/bin/cat, pid 812]
10:00:01.500      1  web           INFO      web opened /secrets/key; expected no such open; paused it.
-- Monday 2020-01-06, UTC --
09:00:00.000      2  web-2         CRITICAL  web-2 opened /secrets/key; expected no such open; paused it.
09:00:00.020      3  web-2         response  pause done in 20ms, asked by sidecar for alert 2
";
    assert_eq!(sample().run(&["show", "--until", "2020-01-06"]).stdout, expected);
}

#[test]
fn filters_pick_the_stored_lines() {
    let log = sample();
    let cases: [(&[&str], &[usize]); 13] = [
        (&[], &[0, 1, 2, 3, 4]),
        (&["--sandbox", "web"], &[0, 1]),
        (&["--sandbox", "7765622d"], &[2, 3]),
        (&["--sandbox", "77"], &[4]),
        (&["--sandbox", "nobody"], &[]),
        (&["--kind", "exec,response"], &[0, 3, 4]),
        (&["--level", "info"], &[1, 2]),
        (&["--level", "warning"], &[2]),
        (&["--level", "warn"], &[2]),
        (&["--level", "CRIT"], &[2]),
        (&["--since", "2h"], &[4]),
        (&["--since", "2020-01-05T10:00:01.5Z", "--until", "2020-01-06 09:00"], &[1, 2]),
        (&["--kind", "alert", "--sandbox", "web-2", "--since", "2020-01-06"], &[2]),
    ];
    let lines = log.lines();
    for (filters, seqs) in cases {
        let expected: String = seqs.iter().map(|&seq| format!("{}\n", lines[seq])).collect();
        let ran = log.run(&[&["show", "--json"], filters].concat());
        assert_eq!((ran.code, ran.stdout), (0, expected), "{filters:?}");
    }
}

#[test]
fn bad_usage_exits_2_and_says_what_to_do() {
    let log = sample();
    let cases: [(&[&str], &str); 5] = [
        (&["show", "--since", "soon"], "an age such as 2h"),
        (&["show", "--kind", "alerts"], "the kinds are"),
        (&["verify", "--state-dir", "log"], "--state-dir"),
        (&["verify", "--key", "log/checkpoint"], "keys/log.pub"),
        (&["verify", "--checkpoint", "absent"], "does not exist"),
    ];
    for (arguments, advice) in cases {
        let ran = log.run(arguments);
        assert!(ran.code == 2 && ran.stderr.contains(advice), "{ran:?}");
    }
}

#[test]
fn follow_waits_for_a_sandbox_crosses_segments_and_ends_with_its_reader() {
    let log = Log::new("segment_size = '1k'");
    let journal = log.open();
    let mut show = log
        .command(&["show", "--follow", "--sandbox", "late"])
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(show.stdout.take().unwrap()).lines().map(Result::unwrap);
    for number in 0..5 {
        journal.append(exec("other", "x"));
        journal.append(exec("late", &format!("file-{number}")));
        let line = lines.find(|line| !line.starts_with("--")).unwrap();
        assert!(line.contains(&format!("file-{number}")), "{line}");
    }
    drop(lines);
    assert!(show.wait().unwrap().success());
}

#[test]
fn only_tampering_exits_1_and_kept_files_are_read_as_editors_save_them() {
    let log = sample();
    for (name, from) in [("key", "keys/log.pub"), ("kept", "log/checkpoint")] {
        let text = fs::read_to_string(log.path(from)).unwrap();
        fs::write(log.path(name), format!("\u{feff}{}", text.trim_end().replace('\n', "\r\n")))
            .unwrap();
    }
    let ran = log.run(&["verify", "--key", "key", "--checkpoint", "kept"]);
    assert!(
        ran.code == 0 && ran.stdout.starts_with("intact: 5 records verified, all sealed\n"),
        "{ran:?}"
    );
    assert!(ran.stdout.contains("agrees with the outside checkpoint of 5 records"), "{ran:?}");

    edit(&log.files(".jsonl")[0], |text| text.replace("\"info\"", "\"nice\""));
    let ran = log.run(&["verify", "--json"]);
    let found: Value = serde_json::from_str(&ran.stdout).unwrap();
    assert_eq!(
        (ran.code, &found["verdict"], &found["first_bad"]),
        (1, &"tampered".into(), &1.into())
    );
}

#[test]
fn names_that_are_not_clean_text_stay_distinct_and_inert() {
    let names: [&[u8]; 9] = [
        b"a\xff",
        b"a\xfe",
        br"a\xff",
        b"a\n{\"seq\":0}",
        b"a\x1b[2J\x07",
        "a\u{9b}2J\u{85}".as_bytes(),
        "a\u{202e}\u{2028}\x7f".as_bytes(),
        b"a\"\\\0",
        "a\u{e9}\u{1f980}".as_bytes(),
    ];
    let log = Log::new("");
    let names = names.map(text::from_bytes);
    log.write(names.iter().map(|name| exec(name, name)));
    let stored: HashSet<_> = log
        .records("exec")
        .iter()
        .map(|exec| exec["process"]["argv"][1].as_str().unwrap().to_owned())
        .collect();
    assert_eq!(stored, HashSet::from(names.clone()));
    for (arguments, count) in
        [(&["show"][..], 10), (&["show", "--json"], 9), (&["export", &names[5]], 2)]
    {
        let printed = log.run(arguments).stdout;
        assert_eq!(printed.lines().count(), count);
        assert!(printed.lines().all(|line| text::printable(line) == line), "{printed:?}");
    }
}

#[test]
fn kinds_and_fields_from_a_later_version_are_shown_and_verified() {
    let log = Log::new("");
    let last = log.fill(1).lines().pop().unwrap();
    let extended = chained(&last, &last.replace(r#""resolved""#, r#""colour":"red","resolved""#));
    let novel = chained(
        &extended,
        r#"","time":"2020-01-05T10:00:00.000000Z","kind":"teleport","to":"mars"}"#,
    );
    edit(&log.files(".jsonl")[0], |text| format!("{text}{extended}\n{novel}\n"));
    assert_eq!(log.run(&["show"]).stdout.matches("cat file-0").count(), 2);
    assert!(log.run(&["show", "--kind", "teleport"]).stdout.contains(r#"{"to":"mars"}"#));
    assert!(log.run(&["verify"]).stdout.starts_with("unsealed: 3 records verified"));
}
