//! Verifying a log whose files change meanwhile.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::thread;

use rustix::fs::{CWD, Mode, mkfifoat};
use sidecar::output::journal::{self, Error, Verdict, Verification};

use crate::support::*;

/// Verifies `log`. In each of the first `attempts`, `change` runs between the reading of the head and of the rest.
///
/// A FIFO in place of the head holds the verifier there.
fn verify_during(log: &Log, attempts: usize, change: impl Fn()) -> Result<Verification, Error> {
    let head = log.path("log/checkpoint");
    let swap_for_fifo = || {
        let text = fs::read(&head).unwrap();
        fs::remove_file(&head).unwrap();
        mkfifoat(CWD, &head, Mode::RWXU).unwrap();
        text
    };
    let mut text = swap_for_fifo();
    let state = log.state().to_owned();
    let verifier = thread::spawn(move || journal::verify(&state));
    for attempt in 1..=attempts {
        let mut fifo = None;
        wait_for("the verifier to open the head", || {
            fifo = File::options().write(true).custom_flags(libc::O_NONBLOCK).open(&head).ok();
            fifo.is_some()
        });
        fs::remove_file(&head).unwrap();
        fs::write(&head, &text).unwrap();
        change();
        fifo.as_mut().unwrap().write_all(&text).unwrap();
        if attempt < attempts {
            text = swap_for_fifo();
        }
    }
    verifier.join().unwrap()
}

fn remove_oldest_segment(log: &Log) {
    fs::remove_file(&log.files(".jsonl")[0]).unwrap();
}

#[test]
fn a_log_that_is_pruned_under_the_verifier_verifies() {
    let log = Log::new("segment_size = '4k'\nmax_size = '16k'\nsandbox_budget = '1m'");
    let found = verify_during(log.fill(3), 1, || _ = log.fill(80)).unwrap();
    assert_eq!(found.verdict, Verdict::Pruned, "{found}");
}

#[test]
fn a_log_that_changes_under_every_attempt_gets_no_verdict() {
    let log = Log::new("segment_size = '1k'");
    let error = verify_during(log.fill(40), 5, || remove_oldest_segment(&log)).unwrap_err();
    assert!(error.to_string().contains("kept changing"), "{error}");
}

#[test]
fn segments_removed_under_the_verifier_are_tampering_once_the_log_is_still() {
    let log = Log::new("segment_size = '1k'");
    let found = verify_during(log.fill(40), 4, || remove_oldest_segment(&log)).unwrap();
    assert_eq!((found.verdict, found.first_bad), (Verdict::Tampered, Some(0)));
}
