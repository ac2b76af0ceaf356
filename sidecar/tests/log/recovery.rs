//! Starting on a log that a crash or an intruder has left.

use std::fs;

use sidecar::output::journal::Verdict;

use crate::support::*;

#[test]
fn a_crash_in_mid_line_after_five_rotations_is_torn_and_not_tampered() {
    let log = Log::new("segment_size = '4k'");
    let segments = log.fill(70).files(".jsonl");
    assert!(segments.len() >= 6);
    let last = log.lines().pop().unwrap();
    let whole = chained(&last, &last);
    let half = chained(&whole, &last)[..150].to_owned();
    edit(segments.last().unwrap(), |text| format!("{text}{whole}\n{half}"));

    let ran = log.run(&["verify"]);
    assert!(ran.code == 0 && ran.stdout.starts_with("torn: 71 records verified"), "{ran:?}");
    assert_eq!(log.run(&["show", "--json"]).stdout.lines().count(), 71);

    let found = log.fill(1).verify();
    assert_eq!((found.verdict, found.mended), (Verdict::Intact, vec![71]));
    assert_eq!(fs::read_to_string(&log.files(".torn")[0]).unwrap(), half);
    let recovery = &log.records("daemon")[0];
    assert_eq!(
        (&recovery["event"], &recovery["from"], &recovery["to"]),
        (&"recovery".into(), &70.into(), &70.into())
    );
}

#[test]
fn what_a_power_cut_leaves_past_the_checkpoint_is_torn() {
    for (zeros, later_segment) in [(true, false), (false, true), (true, true)] {
        let log = Log::new("");
        let last = log.fill(3).lines().pop().unwrap();
        let lost = chained(&last, &last);
        let survivor = chained(&lost, &last);
        if zeros {
            edit(&log.files(".jsonl")[0], |text| {
                format!("{text}{}{}\n", "\0".repeat(99), &lost[99..])
            });
        }
        if later_segment {
            fs::write(log.path("log/0000000000000004.jsonl"), survivor + "\n").unwrap();
        }
        assert_eq!(log.verify().verdict, Verdict::Torn);
        assert_eq!(log.fill(3).verify().verdict, Verdict::Intact);
    }
}

#[test]
fn a_crash_between_closing_a_segment_and_signing_it_is_mended() {
    let log = Log::new("segment_size = '4k'");
    let old_head = log.fill(3).kept().checkpoints.remove(0).text;
    log.fill(30).files(".checkpoint")[1..].iter().for_each(|path| fs::remove_file(path).unwrap());
    fs::write(log.path("log/checkpoint"), old_head).unwrap();
    assert_eq!((log.verify().verdict, log.verify().unsealed), (Verdict::Unsealed, 30));
    assert_eq!(log.fill(0).verify().verdict, Verdict::Intact);
}

#[test]
fn a_damaged_log_is_left_as_found_and_logging_goes_on() {
    type Damage = fn(&Log);
    fn newest(log: &Log) -> std::path::PathBuf {
        log.files(".jsonl").pop().unwrap()
    }
    let damages: [(Damage, Option<u64>); 7] = [
        (|log| edit(&newest(log), |text| text.replace("file-26", "harmless")), Some(26)),
        (|log| edit(&newest(log), |text| text[..text.find("file-27").unwrap()].into()), Some(27)),
        (|log| edit(&newest(log), |text| text + "junk\n"), Some(30)),
        (|log| log.files(".jsonl").iter().for_each(|path| fs::remove_file(path).unwrap()), Some(0)),
        (|log| fs::remove_file(log.path("log/checkpoint")).unwrap(), None),
        (|log| edit(&log.path("log/checkpoint"), |text| text.replace("first 0", "first 9")), None),
        (|log| fs::write(log.path("keys/log.key"), "").unwrap(), None),
    ];
    for (case, (damage, first_bad)) in damages.into_iter().enumerate() {
        let log = Log::new("segment_size = '4k'");
        let kept = log.fill(30).kept();
        damage(&log);
        let damaged: Vec<_> =
            log.files(".jsonl").into_iter().map(|path| (fs::read(&path).unwrap(), path)).collect();

        let journal = log.open();
        journal.append(alert("a", "critical", 1));
        journal.close().unwrap();
        assert!(journal.stats().damage.is_some() && journal.stats().healthy(), "case {case}");
        assert!(
            damaged.iter().all(|(bytes, path)| fs::read(path).unwrap() == *bytes),
            "case {case}"
        );
        assert_eq!(log.records("alert")[0]["seq"], journal.stats().sealed_size - 1, "case {case}");
        // What is signed from here on extends what was signed before, and not what the intruder left.
        let boundary = fs::read_to_string(log.path("log/0000000000000030.checkpoint")).unwrap();
        assert!(
            boundary.lines().take(3).eq(kept.checkpoints[0].text.lines().take(3)),
            "case {case}"
        );

        let found = log.fill(1).verify();
        assert_eq!(
            (found.verdict, found.first_bad),
            (Verdict::Tampered, first_bad),
            "case {case}: {found}"
        );
        assert_eq!(
            log.records("daemon").iter().filter(|record| record["event"] == "damage").count(),
            1,
            "case {case}"
        );
    }
}

#[test]
fn a_change_in_an_old_segment_is_still_found_after_a_restart() {
    let log = Log::new("segment_size = '4k'");
    edit(&log.fill(40).files(".jsonl")[0], |text| text.replace("file-3\"", "harmless\""));
    let found = log.fill(20).verify();
    assert_eq!(
        (found.first_bad, found.faults.len(), found.faults[0].line),
        (Some(3), 1, Some(4)),
        "{found}"
    );
}

#[test]
fn a_log_that_was_moved_away_is_followed_by_one_with_a_new_name() {
    let log = Log::new("");
    let old = log.fill(3).kept().key.unwrap();
    fs::rename(log.path("log"), log.path("log.old")).unwrap();
    assert_eq!(log.fill(1).verify().verdict, Verdict::Intact);
    assert_ne!(log.kept().key.unwrap().origin(), old.origin());
    assert!(log.records("gap")[0]["message"].as_str().unwrap().contains(old.origin()));
    assert!(log.path(&format!("keys/retired-{}.pub", old.id())).exists());
}
