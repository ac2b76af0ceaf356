//! Files that are deleted, moved or replaced under the open log.

use std::fs;
use std::path::Path;

use sidecar::output::journal::read::Tail;
use sidecar::output::journal::{Journal, Verdict};
use sidecar::store::Lock;

use crate::support::*;

fn newest(log: &Log) -> std::path::PathBuf {
    log.files(".jsonl").pop().unwrap()
}

fn copy_folder(from: &Path, to: &Path) {
    fs::create_dir(to).unwrap();
    for file in fs::read_dir(from).unwrap().map(Result::unwrap) {
        fs::copy(file.path(), to.join(file.file_name())).unwrap();
    }
}

fn replace_log(log: &Log, with: &Path) {
    copy_folder(with, &log.path("new"));
    fs::rename(log.path("log"), log.path("log.old")).unwrap();
    fs::rename(log.path("new"), log.path("log")).unwrap();
}

/// A log with closed segments and a rotated key, open, and with one sealed alert in its open segment.
fn busy_log() -> (Log, Journal) {
    let log = Log::new("segment_size = '4k'");
    log.fill(30).run(&["rotate-key"]);
    let journal = Journal::open_locked(&Lock::take(log.state()).unwrap(), &log.settings).unwrap();
    journal.append(alert("before", "critical", 1));
    journal.flush();
    wait_for("a checkpoint", || journal.stats().sealed_size == journal.stats().size);
    wait_for("its spare", || !log.path("log/checkpoint.spare.draft").exists());
    (log, journal)
}

fn alerted(log: &Log) -> Vec<String> {
    let names = log.records("alert").into_iter();
    names.map(|alert| alert["sandbox"]["name"].as_str().unwrap().into()).collect()
}

#[test]
fn the_same_log_goes_on_with_every_alert_whatever_was_taken_away() {
    type Harm = fn(&Log);
    let cases: [(&str, Harm, Verdict); 10] = [
        ("log deleted", |log| fs::remove_dir_all(log.path("log")).unwrap(), Verdict::Pruned),
        ("log moved", |log| fs::rename(log.path("log"), log.path("x")).unwrap(), Verdict::Pruned),
        ("state deleted", |log| fs::remove_dir_all(log.state()).unwrap(), Verdict::Pruned),
        ("log copied", |log| replace_log(log, &log.path("log")), Verdict::Intact),
        (
            "another's log",
            |log| replace_log(log, &Log::new("segment_size = '4k'").fill(90).path("log")),
            Verdict::Pruned,
        ),
        ("segment deleted", |log| fs::remove_file(newest(log)).unwrap(), Verdict::Intact),
        (
            "head deleted",
            |log| fs::remove_file(log.path("log/checkpoint")).unwrap(),
            Verdict::Intact,
        ),
        ("keys deleted", |log| fs::remove_dir_all(log.path("keys")).unwrap(), Verdict::Intact),
        (
            "another's keys",
            |log| {
                fs::remove_dir_all(log.path("keys")).unwrap();
                copy_folder(&Log::new("").fill(1).path("keys"), &log.path("keys"));
            },
            Verdict::Intact,
        ),
        ("key emptied", |log| fs::write(log.path("keys/log.key"), "").unwrap(), Verdict::Intact),
    ];
    let check = |(case, harm, verdict): (&str, Harm, Verdict)| {
        let (log, journal) = busy_log();
        let mut kept = log.kept();
        let retired = fs::read_dir(log.path("keys")).unwrap().map(|file| file.unwrap().path());
        let retired = retired.filter(|path| path.to_str().unwrap().contains("retired")).last();
        kept.key = Some(sidecar::output::journal::PublicKey::read(&retired.unwrap()).unwrap());
        let mut follower = Tail::new(log.state(), 0).containing(r#""kind":"alert""#);
        while follower.next_line().unwrap().is_some() {}

        harm(&log);
        journal.append(alert("during", "critical", 2));
        wait_for(case, || journal.stats().error.is_some_and(|why| why.contains("or replaced")));
        wait_for(case, || journal.stats().restores == 1);
        journal.append(alert("after", "critical", 3));
        journal.close().unwrap();

        assert_eq!(alerted(&log), ["before", "during", "after"], "{case}");
        let followed = std::iter::from_fn(|| follower.next_line().unwrap().map(<[u8]>::len));
        assert_eq!(followed.count(), 2, "{case}");
        let gaps = log.records("gap");
        assert_eq!(gaps.len(), 1, "{case}");
        assert_eq!(gaps[0]["count"].as_u64(), (verdict == Verdict::Pruned).then_some(31), "{case}");
        drop(journal);
        let found = log.fill(1).verify_against(&kept);
        assert_eq!((found.verdict, log.verify().verdict), (verdict, verdict), "{case}: {found}");
    };
    std::thread::scope(|scope| {
        cases.into_iter().for_each(|case| drop(scope.spawn(move || check(case))))
    });
}

#[test]
fn a_log_that_is_closed_straight_after_its_deletion_is_restored_first() {
    let (log, journal) = busy_log();
    fs::remove_dir_all(log.state()).unwrap();
    journal.append(alert("last", "critical", 2));
    journal.close().unwrap();
    assert_eq!(alerted(&log), ["before", "last"]);
    assert_eq!(log.verify().verdict, Verdict::Pruned);
}

#[test]
fn a_restore_does_not_hide_that_records_were_changed_or_cut_off() {
    type Harm = fn(&Log);
    let harms: [Harm; 2] = [
        |log| {
            let text = fs::read_to_string(newest(log)).unwrap().replace("secrets", "nothing");
            fs::write(log.path("edited"), text).unwrap();
            fs::rename(log.path("edited"), newest(log)).unwrap();
        },
        |log| edit(&newest(log), |text| text[..100].into()),
    ];
    for harm in harms {
        let (log, journal) = busy_log();
        harm(&log);
        journal.append(alert("after", "critical", 2));
        wait_for("the damage to be found", || journal.stats().damage.is_some());
        assert!(!journal.stats().healthy());
        journal.close().unwrap();
        assert_eq!(alerted(&log).last().unwrap(), "after");
        assert_eq!(log.verify().verdict, Verdict::Tampered);
    }
}

#[test]
fn nothing_is_restored_into_a_folder_that_another_sidecar_holds() {
    let (log, journal) = busy_log();
    fs::remove_dir_all(log.state()).unwrap();
    let other = Lock::take(log.state()).unwrap();
    journal.append(alert("during", "critical", 2));
    wait_for("the cause", || {
        journal.stats().error.is_some_and(|why| why.contains("another sidecar"))
    });
    assert!(!log.path("log").exists());
    drop(other);
    wait_for("the restore", || journal.stats().restores == 1);
    assert_eq!(alerted(&log), ["before", "during"]);
}

#[test]
fn a_sealer_that_hangs_is_named_and_does_not_hold_up_a_close() {
    let log = Log::new("");
    // A FIFO stands in for a disk that hangs: opening it blocks until someone reads.
    let draft = log.fill(1).path("log/checkpoint.draft");
    rustix::fs::mkfifoat(rustix::fs::CWD, &draft, 0o600.into()).unwrap();
    let journal = log.open();
    journal.append(alert("a", "critical", 1));
    assert!(journal.close().unwrap_err().to_string().contains("sealing the log has stalled"));
    assert_eq!(alerted(&log), ["a"]);
}
