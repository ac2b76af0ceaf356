//! The measured operations. Each runs in a process of its own, which prints its peak memory and its reads from disk.

use std::fs;
use std::io::{Write, stdout};
use std::path::Path;
use std::time::SystemTime;

use anyhow::{Context, Result, bail, ensure};
use sidecar_snapshot::{Host, Limits, Mount, Options, Owner, Reason, Released, Store, Take};

pub fn run(operation: &str, work: &Path, store: &Path) -> Result<()> {
    let (store, host, owner) = (Store::open(store)?, Host::default(), Owner::default());
    let limits = Limits {
        max_size: u64::MAX,
        max_file_size: None,
        max_files: u64::MAX,
        max_store: u64::MAX,
        keep_free: 1 << 30,
        exclude: Vec::new(),
        hide: Vec::new(),
    };
    let latest = || store.list()?.snapshots.pop().context("there is no snapshot");
    match operation {
        "take" => {
            let mounts = &[Mount { host: work.into(), inside: "/work".into() }];
            let (reason, released) = (Reason::Start, &Released::default());
            let take =
                Take { owner: &owner, reason, host: &host, mounts, limits: &limits, released };
            let unsaved = store.take(&take)?.unsaved;
            ensure!(unsaved.count == 0, "the snapshot is partial: {unsaved:?}");
        }
        "stop" => store.mark_stop(&owner.id, SystemTime::now(), &host)?,
        "diff" => {
            ensure!(store.diff(&latest()?, &host, &[])?.changes().count() > 0, "nothing differs")
        }
        "undo" => {
            let outcome =
                store.plan(&latest()?, &host, &[], Options::default())?.apply(&limits, |_| ())?;
            ensure!(
                outcome.failed.count + outcome.left.count == 0,
                "the undo is partial: {outcome:?}"
            );
        }
        _ => bail!("there is no operation {operation}"),
    }
    let (peak, read) =
        (counter("status", "VmHWM:")? >> 10, counter("io", "read_bytes:")? / 1_000_000);
    Ok(writeln!(stdout(), "{peak} MiB of memory, {read} MB read from disk")?)
}

/// The number after `key` in one of this process's files in `/proc`.
fn counter(file: &str, key: &str) -> Result<u64> {
    let text = fs::read_to_string(Path::new("/proc/self").join(file))?;
    let value = text.split_whitespace().skip_while(|word| *word != key).nth(1);
    Ok(value.with_context(|| format!("the kernel does not give {key}"))?.parse()?)
}
