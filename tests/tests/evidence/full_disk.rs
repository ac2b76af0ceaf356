//! A real file system that runs out of space.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use sidecar::output::journal::{self, Verdict};
use sidecar_tests::{Process, Run, Scratch, wait_until};

use crate::support::*;

/// A small tmpfs. It is mounted in the holder's own namespace, and so goes with that process.
fn small_disk(scratch: &Scratch) -> (Process, PathBuf) {
    let folder = scratch.join("disk");
    fs::create_dir(&folder).unwrap();
    let script = r#"mount -t tmpfs -o size=4m disk "$0" && echo mounted && exec sleep 600"#;
    let holder = scratch.command("unshare").args(["--mount", "sh", "-c", script, &folder]).start();
    holder.wait_for_line("mounted");
    let path = format!("/proc/{}/root{folder}", holder.pid());
    (holder, path.into())
}

/// Takes every free block, as a sandbox that fills the disk would.
fn fill(disk: &Path) {
    let mut ballast = File::options().append(true).create(true).open(disk.join("ballast")).unwrap();
    let error = io::copy(&mut io::repeat(1).take(8 << 20), &mut ballast).unwrap_err();
    assert_eq!(error.kind(), io::ErrorKind::StorageFull);
}

#[test]
fn on_a_full_disk_alerts_are_written_and_sealed_and_the_loss_of_the_rest_is_recorded() {
    let scratch = Scratch::new();
    let (_holder, disk) = small_disk(&scratch);
    let journal = open(&disk, "reserve = '256k'");
    wait_until("the first checkpoint", || disk.join("log/checkpoint.spare").exists());
    fill(&disk);
    execs(3000).for_each(|exec| journal.append(exec));
    journal.flush();
    assert!(journal.stats().error.unwrap().contains("No space left"));
    for count in 1..=20 {
        fill(&disk);
        journal.append(alert("a"));
        journal.flush();
        assert_eq!(records(&disk, "alert").len(), count);
    }
    wait_until("the alerts to be sealed", || journal.stats().sealed_size == journal.stats().size);
    assert_eq!(journal::verify(&disk).unwrap().verdict, Verdict::Intact);

    fs::remove_file(disk.join("ballast")).unwrap();
    wait_until("the log to recover", || journal.stats().healthy());
    journal.append(exec("a"));
    journal.close().unwrap();
    let lost: u64 =
        records(&disk, "gap").iter().map(|gap| gap.fields["count"].as_u64().unwrap()).sum();
    assert!(lost > 0 && lost == journal.stats().dropped);
    assert_eq!(records(&disk, "exec").len() as u64 + lost, 3001);
    assert_eq!(journal::verify(&disk).unwrap().verdict, Verdict::Intact);
}

#[test]
fn the_log_opens_on_a_full_disk_and_alerts_past_the_reserve_wait_for_room() {
    let scratch = Scratch::new();
    let (_holder, disk) = small_disk(&scratch);
    write(&disk, "reserve = '64k'", execs(1));
    fill(&disk);
    let journal = open(&disk, "reserve = '64k'");
    journal.append(alert("a"));
    journal.flush();
    assert_eq!(records(&disk, "alert").len(), 1);

    (1..3000).for_each(|_| journal.append(alert("a")));
    journal.flush();
    assert!(records(&disk, "alert").len() < 3000 && !journal.stats().healthy());
    fs::remove_file(disk.join("ballast")).unwrap();
    wait_until("every alert to be written", || journal.stats().records == 3000);
    journal.close().unwrap();
    assert_eq!(
        (journal::verify(&disk).unwrap().verdict, records(&disk, "alert").len()),
        (Verdict::Intact, 3000)
    );
}
