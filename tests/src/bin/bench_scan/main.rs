//! Measures the scanner's speed and its false hits: `cargo xtask bench scan [PATH]...`.
//!
//! A `.jsonl` file holds one agent's run on each line, as `{"steps": [{"command": "…"}]}`. A folder's files are
//! taken as honest text.

mod inputs;

use std::hint::black_box;
use std::io::{Write, stdout};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result};
use serde_json::{Value, json};
use sidecar_scan::{Found, Mode, Options, Personal, Rules, Scanner};

/// The largest TLS record.
const CHUNK: usize = 16 << 10;
/// How often each input is scanned. The median is shown.
const RUNS: usize = 5;

fn main() -> Result<()> {
    let default = Options { keys: true, ..Options::default() };
    let everything = Options {
        personal: vec![Personal::Card, Personal::Iban, Personal::Email, Personal::Phone],
        patterns: vec![("ticket".into(), r"[A-Z]+-\d{6}".into())],
        stack_traces: true,
        internal_addresses: true,
        ..default.clone()
    };
    let (default, everything) = (scanner(&default)?, scanner(&everything)?);
    writeln!(stdout(), "MB per CPU second, with 20 known values, in chunks of 16 KiB")?;
    writeln!(stdout(), "{:<24} {:>8} {:>11}", "input", "default", "everything")?;
    for (name, input) in inputs::all()? {
        let speeds = [&default, &everything].map(|scanner| speed(scanner, name, &input));
        writeln!(stdout(), "{name:<24} {:>8.0} {:>11.0}", speeds[0], speeds[1])?;
    }
    writeln!(stdout(), "random base64, 512 MB: {:?}", in_random_base64(&default))?;
    for path in env::args_os().skip(1).map(PathBuf::from) {
        let measured =
            if path.is_dir() { in_folder(&default, &path) } else { in_runs(&default, &path) };
        measured.with_context(|| format!("cannot read {}", path.display()))?;
    }
    Ok(())
}

fn scanner(options: &Options) -> Result<Scanner> {
    let rules = Rules::new(options).map_err(anyhow::Error::msg)?;
    Ok(Scanner::new(Arc::new(rules), &inputs::known()))
}

fn cpu_time() -> Duration {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::ThreadCPUTime);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

fn speed(scanner: &Scanner, name: &str, input: &[u8]) -> f64 {
    let mut times = [(); RUNS].map(|()| {
        let start = cpu_time();
        let (mut stream, mut events) = (scanner.stream(Mode::Redact), scanner.events(Mode::Redact));
        for chunk in input.chunks(CHUNK) {
            black_box(if name == inputs::EVENTS { events.push(chunk) } else { stream.push(chunk) });
        }
        black_box((stream.flush(), events.flush()));
        cpu_time() - start
    });
    times.sort();
    input.len() as f64 / 1e6 / times[RUNS / 2].as_secs_f64()
}

fn in_random_base64(scanner: &Scanner) -> Found {
    let mut found = Found::new();
    for seed in 0..512 {
        scanner.redact(&mut inputs::base64(750_000, seed), &mut found);
    }
    found
}

fn in_runs(scanner: &Scanner, path: &Path) -> Result<()> {
    let (text, mut found, mut unchanged) = (fs::read_to_string(path)?, Found::new(), 0);
    for line in text.lines() {
        let run: Value = serde_json::from_str(line)?;
        let steps = run["steps"].as_array().context("a run has no steps")?;
        let message = |step: &Value| json!({"role": "assistant", "content": step["command"]});
        let sent = json!({"messages": steps.iter().map(message).collect::<Value>()}).to_string();
        let mut arrived = sent.clone().into_bytes();
        scanner.redact(&mut arrived, &mut found);
        unchanged += usize::from(arrived == sent.as_bytes());
    }
    let (path, runs) = (path.display(), text.lines().count());
    Ok(writeln!(stdout(), "{path}: {unchanged} of {runs} runs unchanged, {found:?}")?)
}

fn in_folder(scanner: &Scanner, folder: &Path) -> Result<()> {
    let (mut files, mut changed, mut bytes) = (0, 0, 0);
    for path in inputs::files(folder)? {
        let Ok(text) = fs::read_to_string(&path) else { continue };
        let mut found = Found::new();
        scanner.redact(&mut json!({"content": text}).to_string().into_bytes(), &mut found);
        (files, bytes) = (files + 1, bytes + text.len());
        if !found.is_empty() {
            changed += 1;
            writeln!(stdout(), "  {}: {found:?}", path.display())?;
        }
    }
    let (folder, megabytes) = (folder.display(), bytes / 1_000_000);
    Ok(writeln!(stdout(), "{folder}: {changed} of {files} text files changed, in {megabytes} MB")?)
}
