//! Measures appending, verifying and querying a log: `cargo xtask bench log [MEGABYTES]`.
//!
//! Each step is a process of its own on one core, so that its CPU time and peak memory are the kernel's figures.

mod measure;
mod records;

use std::io::{BufRead, BufReader, Write, stdout};
use std::path::Path;
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use measure::{Usage, evict, measure};
use serde_json::Value;

/// How often the reading steps run. The median is shown.
const RUNS: usize = 5;

fn main() -> Result<()> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    if let [step, state, bytes] = &arguments[..]
        && step == "append"
    {
        return records::append(Path::new(state), bytes.parse()?);
    }
    let megabytes: u64 = arguments
        .first()
        .map_or(Ok(1000), |size| size.parse())
        .context("the one argument is the log's size in MB")?;
    writeln!(
        stdout(),
        "{:>8} {:<10} {:>10} {:>7} {:>7} {:>14} {:>9}",
        "log",
        "step",
        "records",
        "wall s",
        "CPU s",
        "per CPU s",
        "peak MiB"
    )?;
    [megabytes / 10, megabytes].into_iter().try_for_each(round)
}

fn round(megabytes: u64) -> Result<()> {
    // Unlike /tmp, this is on a real disk.
    let folder = tempfile::tempdir_in("/var/tmp")?;
    let (state, output) = (folder.path().join("state"), folder.path().join("output"));
    let mut append = Command::new(env::current_exe()?);
    let appended = measure(
        append.arg("append").arg(&state).arg((megabytes * 1_000_000).to_string()),
        &output,
    )?;
    let read = |arguments: &[&str], cold: bool| {
        let mut command = Command::new(sidecar_tests::sidecar());
        command.arg("log").args(arguments).arg("--json").arg("--state-dir").arg(&state);
        let run = |_| {
            if cold {
                evict(&state.join("log"))?;
            }
            measure(&mut command, &output)
        };
        let mut runs = (0..RUNS).map(run).collect::<Result<Vec<_>>>()?;
        runs.sort_by(|a, b| a.wall.total_cmp(&b.wall));
        anyhow::Ok(runs[RUNS / 2])
    };
    let print = |step: &str, records: u64, usage: Usage, is_rate: bool| {
        let rate = if is_rate { format!("{:.0}", records as f64 / usage.cpu) } else { "-".into() };
        let Usage { wall, cpu, peak_mib } = usage;
        writeln!(
            stdout(),
            "{megabytes:>5} MB {step:<10} {records:>10} {wall:>7.2} {cpu:>7.2} {rate:>14} {peak_mib:>9.1}"
        )
    };

    let verified = read(&["verify"], false)?;
    let found: Value = serde_json::from_slice(&fs::read(&output)?)?;
    ensure!(found["verdict"] == "intact", "the log does not verify: {found}");
    let records = found["records"].as_u64().context("no count of records")?;
    print("append", records, appended, true)?;
    print("verify", records, verified, true)?;
    let wanted = records::sandbox(records::SANDBOXES - 1);
    let (name, id) = (wanted.name.as_str(), &wanted.id[..12]);
    for (step, text, cold) in
        [("by name", name, false), ("by id", id, false), ("uncached", name, true)]
    {
        let usage = read(&["show", "--sandbox", text], cold)?;
        // A child's peak memory starts at this process's, so the output is not read whole.
        let shown = BufReader::new(fs::File::open(&output)?).lines().count() as u64;
        ensure!(shown == records / records::SANDBOXES, "the query found {shown} records");
        print(step, shown, usage, false)?;
    }
    Ok(())
}
