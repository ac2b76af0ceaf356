//! Every change to what was sealed is found, and named.

use std::fs;
use std::path::{Path, PathBuf};

use fastrand::Rng;
use sidecar::output::journal::{self, Outside, Verdict};

use crate::support::*;

fn first_of(segment: &Path) -> u64 {
    segment.file_stem().unwrap().to_str().unwrap().parse().unwrap()
}

/// Changes one segment's records, and returns how, and the first record that this spoils.
fn spoil_records(segment: &Path, random: &mut Rng) -> (&'static str, u64) {
    let bytes = fs::read(segment).unwrap();
    let mut lines: Vec<Vec<u8>> =
        bytes.split_inclusive(|&byte| byte == b'\n').map(Into::into).collect();
    let mut at = random.usize(..lines.len() - 1);
    let later = random.usize(at + 1..lines.len());
    let how = random.choice(["edit", "insert", "drop", "reorder", "repeat", "truncate"]).unwrap();
    if how != "reorder" && random.bool() {
        at = later;
    }
    let byte = random.usize(..lines[at].len());
    match how {
        "edit" => lines[at][byte] ^= random.u8(1..),
        "insert" => lines[at].insert(byte, random.choice(*b" 0a\"}\r\0").unwrap()),
        "drop" => _ = lines.remove(at),
        "reorder" => lines.swap(at, later),
        "repeat" => {
            lines.insert(at + 1, lines[random.usize(..=at)].clone());
            at += 1;
        }
        _ => {
            lines.truncate(at + 1);
            lines[at].truncate(byte);
        }
    }
    fs::write(segment, lines.concat()).unwrap();
    (how, first_of(segment) + at as u64)
}

/// Changes whole files, and returns how, and the first record that this spoils, if it is one.
fn spoil_files(log: &Log, segments: &[PathBuf], random: &mut Rng) -> (&'static str, Option<u64>) {
    let at = random.usize(..segments.len() - 1);
    let (one, other) = (&segments[at], &segments[random.usize(at + 1..segments.len())]);
    let remove = |segment: &PathBuf| {
        fs::remove_file(segment).unwrap();
        fs::remove_file(segment.with_extension("checkpoint")).unwrap();
    };
    let seal =
        random.choice([log.path("log/checkpoint"), other.with_extension("checkpoint")]).unwrap();
    let ways = [
        "drop one",
        "drop oldest",
        "drop newest",
        "swap",
        "overwrite",
        "add",
        "unsign",
        "unseal",
        "edit seal",
    ];
    let how = random.choice(ways).unwrap();
    match how {
        "drop one" => remove(one),
        "drop oldest" => segments[..=at].iter().for_each(remove),
        "drop newest" => segments[at..].iter().for_each(remove),
        "swap" => {
            let (first, second) = (fs::read(one).unwrap(), fs::read(other).unwrap());
            fs::write(one, second).and(fs::write(other, first)).unwrap();
        }
        "overwrite" => _ = fs::copy(other, one).unwrap(),
        "add" => {
            let name = random
                .choice(["copy", "0000000000009999", &format!("{:016}", first_of(one) + 1)])
                .unwrap()
                .to_owned();
            fs::copy(one, log.path(&format!("log/{name}.jsonl"))).unwrap();
        }
        "unsign" => edit(&seal, |text| text[..text.find('—').unwrap()].into()),
        "unseal" => fs::remove_file(seal).unwrap(),
        _ => {
            let mut bytes = fs::read(&seal).unwrap();
            let byte = random.usize(..bytes.len());
            bytes[byte] ^= 1 << random.u8(..7);
            fs::write(seal, bytes).unwrap();
        }
    }
    let first_bad = match how {
        "drop oldest" => Some(first_of(&segments[0])),
        "drop one" | "drop newest" | "swap" | "overwrite" => Some(first_of(one)),
        _ => None,
    };
    (how, first_bad)
}

#[test]
fn any_edit_drop_reorder_repeat_or_truncation_is_caught_and_its_first_record_named() {
    for table in
        ["segment_size = '4k'", "segment_size = '4k'\nmax_size = '24k'\nsandbox_budget = '1m'"]
    {
        let log = Log::new(table);
        log.fill(if table.contains("max_size") { 100 } else { 50 });
        // The last segment needs two records to reorder.
        while fs::read_to_string(log.files(".jsonl").last().unwrap()).unwrap().lines().count() < 2 {
            log.fill(1);
        }
        assert_eq!(
            log.verify().verdict,
            if table.contains("max_size") { Verdict::Pruned } else { Verdict::Intact }
        );
        let segments = log.files(".jsonl");
        let pristine: Vec<_> =
            log.files("").into_iter().map(|path| (fs::read(&path).unwrap(), path)).collect();
        for seed in 0..1000 {
            let mut random = Rng::with_seed(seed);
            let (how, first_bad) = if seed % 3 == 0 {
                spoil_files(&log, &segments, &mut random)
            } else {
                let (how, seq) = spoil_records(random.choice(&segments).unwrap(), &mut random);
                (how, Some(seq))
            };
            let found = log.verify();
            assert_eq!(found.verdict, Verdict::Tampered, "seed {seed}, {how}: {found}");
            assert!(
                first_bad.is_none() || found.first_bad == first_bad,
                "seed {seed}, {how} at {first_bad:?}: {found}"
            );

            log.files("").iter().for_each(|path| fs::remove_file(path).unwrap());
            pristine.iter().for_each(|(bytes, path)| fs::write(path, bytes).unwrap());
        }
    }
}

#[test]
fn a_chain_that_was_mended_without_the_key_is_caught_by_the_root() {
    let log = Log::new("");
    log.fill(22);
    let mut lines = log.lines();
    lines[18] = lines[18].replace("file-18", "harmless");
    for seq in 19..22 {
        lines[seq] = chained(&lines[seq - 1], &lines[seq]);
    }
    fs::write(&log.files(".jsonl")[0], lines.join("\n") + "\n").unwrap();
    let found = log.verify();
    assert_eq!(found.faults[0].problem, "a record from 16 to 19 was changed");
}

#[test]
fn a_rollback_is_caught_only_with_an_outside_checkpoint() {
    let log = Log::new("segment_size = '4k'");
    let old = Log::copy_of(log.fill(20).state(), "");
    let kept = log.fill(20).kept();
    assert_eq!(log.fill(5).verify_against(&kept).outside_matched, [40]);
    assert_eq!(old.verify().verdict, Verdict::Intact);
    let found = old.verify_against(&kept);
    assert_eq!((found.verdict, found.first_bad), (Verdict::Tampered, Some(20)));
    assert!(found.to_string().contains("rolled back"), "{found}");
}

#[test]
fn a_rewrite_with_the_signing_key_is_caught_only_with_an_outside_checkpoint() {
    let log = Log::new("");
    let rewritten = Log::copy_of(log.fill(16).state(), "");
    let kept = log.write([alert("a", "critical", 1), pause("a", 1)]).kept();
    assert_eq!(rewritten.fill(10).verify().verdict, Verdict::Intact);
    let found = rewritten.verify_against(&kept);
    assert_eq!((found.verdict, found.first_bad), (Verdict::Tampered, Some(16)));
    assert!(found.to_string().contains("rewritten"), "{found}");
}

#[test]
fn a_log_that_was_replaced_or_wiped_is_caught_with_the_outside_key_or_checkpoint() {
    let (log, other) = (Log::new(""), Log::new(""));
    let Outside { key, checkpoints } = log.fill(3).kept();
    other.fill(3);
    for outside in [Outside { key, checkpoints: Vec::new() }, Outside { key: None, checkpoints }] {
        assert_eq!(other.verify_against(&outside).verdict, Verdict::Tampered);
    }
    let kept = log.kept();
    fs::remove_dir_all(log.path("log")).unwrap();
    assert_eq!(log.verify().verdict, Verdict::Tampered);
    fs::remove_dir_all(log.path("keys")).unwrap();
    assert_eq!(log.verify_against(&kept).verdict, Verdict::Tampered);
    assert!(matches!(journal::verify(log.state()), Err(journal::Error::NoLog(_))));
}

#[test]
fn a_line_of_any_length_is_a_verdict_and_not_a_crash() {
    let log = Log::new("");
    edit(&log.fill(3).files(".jsonl")[0], |text| text.replace("file-1", &"x".repeat(3 << 20)));
    assert_eq!(log.verify().first_bad, Some(1));
    assert_eq!(log.run(&["show", "--json"]).stdout.lines().count(), 2);
}

#[test]
fn a_log_that_is_being_written_rotated_and_pruned_never_looks_tampered_with() {
    let log = Log::new(
        "segment_size = '8k'\nmax_size = '64k'\nsandbox_budget = '1g'\ncheckpoint_every = '10ms'",
    );
    let journal = log.open();
    std::thread::scope(|scope| {
        let writer = scope.spawn(|| {
            for number in 0..1500 {
                journal.append(exec("a", "x"));
                if number % 10 == 0 {
                    wait_for("the sealer to keep up", || journal.stats().sealed_size + 50 > number);
                }
            }
        });
        while !writer.is_finished() {
            let found = log.verify();
            assert_ne!(found.verdict, Verdict::Tampered, "{found}");
        }
    });
    journal.close().unwrap();
    assert_eq!(log.verify().verdict, Verdict::Pruned);
}
