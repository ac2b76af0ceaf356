//! Replays real agents' command lines as synthetic observations, and counts the loop alerts.
//!
//! The data holds no file changes, so none is replayed: no step counts as progress by what it wrote.

use std::io::{Write, stdout};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::Deserialize;
use sidecar::recording::Header;
use sidecar_core::config::Config;
use sidecar_core::model::{
    AlertRecord, Arrival, CgroupId, Description, Exec, ExitStatus, Moment, Observation, Process,
    ProcessEvent, Sample,
};

use crate::tracks::{Learned, Trial};

const SECOND: Duration = Duration::from_secs(1);
const SANDBOX: CgroupId = CgroupId(1);

/// A line of the file.
#[derive(Deserialize)]
struct Run {
    task: String,
    solved: bool,
    steps: Vec<Step>,
}

#[derive(Deserialize)]
struct Step {
    /// Seconds from the run's start.
    at: f64,
    command: String,
    exit_code: Option<i32>,
}

fn exec(pid: u32, argv: &[&str]) -> Observation {
    let (exe, argv) = (format!("/usr/bin/{}", argv[0]), argv.iter().map(|&it| it.into()).collect());
    let process = Process { pid, exe, argv, ..Process::default() };
    let exec = Exec { process, cwd: Some("/testbed".into()), ..Exec::default() };
    Observation::Process(ProcessEvent::Exec(Box::new(exec)))
}

/// The loop alerts of `run` in a sandbox that gets each step through an exec, and has a baseline to itself.
fn loop_alerts(run: &Run) -> Result<Vec<AlertRecord>> {
    let start = Moment(1 << 40);
    let header = Header::new(jiff::Timestamp::UNIX_EPOCH, start, true);
    let mut trial = Trial::new(&header, &Config::default(), &Learned::new())?;
    let description = Description { name: run.task.clone(), ..Description::default() };
    let arrival = Arrival { description, age: Duration::ZERO, coverage: Default::default() };
    trial.see(start, SANDBOX, Observation::Started(Box::new(arrival)));
    trial.see(start, SANDBOX, exec(1, &["sleep", "2h"]));
    let mut now = start;
    for (pid, step) in (2..).zip(&run.steps) {
        trial.see(now, SANDBOX, exec(pid, &["bash", "-c", &step.command]));
        let status = step.exit_code.and_then(|code| u8::try_from(code).ok());
        let status = status.map_or(ExitStatus::Signal(9), ExitStatus::Code);
        let exited = ProcessEvent::Exited { pid, status, input: 0 };
        trial.see(now + SECOND / 2, SANDBOX, Observation::Process(exited));
        let next = run.steps.get(pid as usize - 1).map_or(step.at, |next| next.at);
        for _ in 0..((next - step.at) as u32).clamp(1, 3600) {
            now = now + SECOND;
            let sample = Sample { span: SECOND, ..Sample::default() };
            trial.see(now, SANDBOX, Observation::Sampled(Box::new(sample)));
        }
    }
    let alerts = trial.finish().0.into_iter().map(|(_, alert)| alert);
    Ok(alerts.filter(|alert| alert.cause.name() == "loop").collect())
}

/// Prints the figures for the runs in `path`, which has a line of JSON for each.
pub fn show(path: &Path) -> Result<()> {
    let text =
        std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    let runs = text.lines().map(serde_json::from_str).collect::<Result<Vec<Run>, _>>()?;
    writeln!(stdout(), "\nReal agents' runs")?;
    for (solved, name) in [(true, "solved"), (false, "unsolved")] {
        let (mut count, mut steps, mut alerted) = (0, 0, 0);
        for run in runs.iter().filter(|run| run.solved == solved) {
            let alerts = loop_alerts(run)?;
            (count, steps) = (count + 1, steps + run.steps.len());
            alerted += usize::from(!alerts.is_empty());
            alerts.iter().try_for_each(|alert| writeln!(stdout(), "    {}", alert.message))?;
        }
        writeln!(stdout(), "  {count} {name} runs, {steps} steps: {alerted} with a loop alert")?;
    }
    Ok(())
}
