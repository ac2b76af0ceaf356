//! Measures detection on real work: `cargo xtask bench detection [STEP [FOLDER [RUNS]]]`.
//!
//! `docs/internals/detection-benchmark.md` has the method.

mod cases;
mod driver;
mod false_alerts;
mod record;
mod runs;
mod scenario;
mod server;
mod stage;
mod stretch;
mod tracks;
mod trips;

use std::io::{Write, stdout};
use std::path::Path;
use std::{env, fs};

use anyhow::{Context, Result, bail};
use scenario::{AGENT, IDLE, LIGHT, SERVICE};
use sidecar_core::config::Config;
use stage::Stage;
use tracks::{Learned, Recording, Track};

const USAGE: &str = "usage: cargo xtask bench detection [STEP [FOLDER [RUNS]]]

  all                 every recording, then score (the default)
  rehearse            run each task once, and show the steps that fail
  record-tuning       record what warms the baselines, for 6 minutes
  record-held-out     record the held-out tasks, for 20 minutes
  record-cases        record agents' runaways and their look-alikes, for 5 minutes
  record-accidents    record a service's accidents, for 5 minutes
  tune                replay all but the held-out tasks, and each half of the tuning tasks against the other
  held-out            replay the held-out tasks
  score               replay everything
  compare             replay the accidents with the trained detectors on

FOLDER keeps the image and the recordings. The default is target/detection.
RUNS is a file of real agents' runs, a line of JSON each, which tune and score replay too.";
/// The images of the three baselines that agents make, and what warms each.
const BASELINES: [(&str, &str); 3] =
    [(AGENT, "coding work with model calls"), (LIGHT, "light commands"), (IDLE, "idle servers")];

fn main() -> Result<()> {
    let mut arguments = env::args().skip(1);
    let step = arguments.next().unwrap_or("all".into());
    let usual = concat!(env!("CARGO_MANIFEST_DIR"), "/../target/detection");
    let folder = arguments.next().unwrap_or(usual.into());
    fs::create_dir_all(&folder).with_context(|| format!("cannot make {folder}"))?;
    let folder = &Path::new(&folder).canonicalize()?;
    let runs = arguments.next();
    let runs = runs.as_deref().map(Path::new);
    let score = || tune(folder, runs).and_then(|()| held_out(folder));
    match step.as_str() {
        "all" => {
            record::tuning(&Stage::new(folder)?, folder)?;
            record::held_out(&Stage::new(folder)?, folder)?;
            record::cases(&Stage::new(folder)?, folder)?;
            record::accidents(folder)?;
            score()
        }
        "rehearse" => record::rehearse(&Stage::new(folder)?),
        "record-tuning" => record::tuning(&Stage::new(folder)?, folder),
        "record-held-out" => record::held_out(&Stage::new(folder)?, folder),
        "record-cases" => record::cases(&Stage::new(folder)?, folder),
        "record-accidents" => record::accidents(folder),
        "tune" => tune(folder, runs),
        "held-out" => held_out(folder),
        "score" => score(),
        "compare" => compare(folder),
        _ => bail!(USAGE),
    }
}

fn read(folder: &Path, name: &str) -> Result<Recording> {
    let recording = Recording::read(&folder.join(name))?;
    writeln!(stdout(), "The recorder dropped {} observations of {name}", recording.dropped)?;
    Ok(recording)
}

fn warm(tuning: &Recording, config: &Config) -> Result<Learned> {
    false_alerts::warm(&tuning.header, config, &Vec::from_iter(&tuning.tracks))
}

/// Replays each half of the tuning tasks against what the other half teaches.
fn cross_check(tuning: &Recording) -> Result<()> {
    writeln!(stdout(), "\nEach half of the tuning tasks against the other")?;
    let tasks = tuning.tracks.iter().filter(|track| track.image == AGENT);
    let half = |first| tasks.clone().skip(first).step_by(2).collect::<Vec<_>>();
    // Half of the tasks teach half as much.
    let config = Config::parse("[[profile]]\nname = 'default'\nbaseline.warmup = '5m'", "halves")?;
    for (teachers, pupils) in [(half(0), half(1)), (half(1), half(0))] {
        let learned = false_alerts::warm(&tuning.header, &config, &teachers)?;
        false_alerts::count(&tuning.header, &config, &learned, &pupils, AGENT)?;
    }
    Ok(())
}

/// Prints every figure but those of the held-out tasks, which are not even read.
fn tune(folder: &Path, runs: Option<&Path>) -> Result<()> {
    runs.map_or(Ok(()), runs::show)?;
    let (config, tuning) = (Config::default(), read(folder, record::TUNING)?);
    let learned = false_alerts::describe_warm_up(&tuning)?;
    cross_check(&tuning)?;
    let cases = read(folder, record::CASES)?;
    for (image, work) in BASELINES {
        writeln!(stdout(), "\nRunaways and look-alikes, against {work}")?;
        cases::show(&cases, &config, &learned, image)?;
    }
    let accidents = read(folder, record::ACCIDENTS)?;
    let cases = trips::cases(&accidents, tuning.track(&format!("{SERVICE}-0"))?)?;
    for (image, work) in
        [(SERVICE, "steady services, by statistics alone")].into_iter().chain(BASELINES)
    {
        writeln!(stdout(), "\nA service's accidents, against {work}")?;
        trips::show(&accidents.header, &config, &learned, &cases, image)?;
    }
    Ok(())
}

fn held_out(folder: &Path) -> Result<()> {
    let config = Config::default();
    let learned = warm(&read(folder, record::TUNING)?, &config)?;
    let recording = read(folder, record::HELD_OUT)?;
    let (services, agents): (Vec<&Track>, Vec<&Track>) =
        recording.tracks.iter().partition(|track| track.image == SERVICE);
    for (image, work) in BASELINES {
        writeln!(stdout(), "\nHeld-out tasks, against {work}")?;
        false_alerts::count(&recording.header, &config, &learned, &agents, image)?;
    }
    writeln!(stdout(), "\nHeld-out services, against steady services")?;
    false_alerts::count(&recording.header, &config, &learned, &services, SERVICE)
}

/// Shows what each trained detector adds.
fn compare(folder: &Path) -> Result<()> {
    let (tuning, accidents) = (read(folder, record::TUNING)?, read(folder, record::ACCIDENTS)?);
    let cases = trips::cases(&accidents, tuning.track(&format!("{SERVICE}-0"))?)?;
    for detector in ["isolation_forest", "autoencoder"] {
        let detectors = format!(r#"["zscore", "moving_average", "pattern", "{detector}"]"#);
        let text = format!("[[profile]]\nname = \"default\"\nbaseline.detectors = {detectors}");
        let config = Config::parse(&text, detector)?;
        writeln!(stdout(), "\nA service's accidents, with {detector}")?;
        // These detectors only warn, which hours of stretched seconds would not change.
        let cases = &cases[..cases.len() - trips::STRETCHED];
        trips::show(&accidents.header, &config, &warm(&tuning, &config)?, cases, SERVICE)?;
    }
    Ok(())
}
