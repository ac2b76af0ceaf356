//! Gives a container its commands, as an orchestrator outside or an agent inside does.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use sidecar_tests::Plan;

use crate::scenario::Via;
use crate::stage::Stage;

/// A command line, with the seconds of thought before it.
pub type Step = (f64, String);

/// Starts `plan`, and has it run as many of `steps` as fit into `length`. Returns a line for each that failed.
pub fn drive(
    stage: &Stage,
    plan: Plan,
    via: Via,
    steps: &[Step],
    length: Duration,
) -> Result<String> {
    let seconds = length.as_secs().to_string();
    if via == Via::Agent {
        let steps = format!("STEPS={}", serde_json::to_string(steps)?);
        let container = plan.flags(&["--env", &steps]).start(&[
            "python3",
            "-c",
            include_str!("agent.py"),
            &seconds,
        ]);
        stage.engine.client().args(["wait", &container.id]).output()?;
        return Ok(container.stdout());
    }
    let container = plan.start(&["sleep", "1h"]);
    let (end, mut failures) = (Instant::now() + length, String::new());
    for (pause, line) in steps {
        let left = end.saturating_duration_since(Instant::now());
        thread::sleep(Duration::from_secs_f64(*pause).min(left));
        if Instant::now() >= end {
            break;
        }
        let done =
            stage.engine.client().args(["exec", &container.id, "bash", "-c", line]).output()?;
        if !done.status.success() {
            failures += &format!("failed: {line} {:?}\n", String::from_utf8_lossy(&done.stderr));
        }
    }
    // The sandbox's last second is sampled before it ends.
    thread::sleep(Duration::from_secs(1));
    stage.engine.client().args(["kill", &container.id]).output()?;
    Ok(failures)
}
