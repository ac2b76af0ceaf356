//! Measures detection on real work: `cargo xtask bench detection [STEP] [FOLDER]`.
//!
//! `docs/internals/detection-benchmark.md` has the method.

mod false_alerts;
mod record;
mod scenario;
mod server;
mod stage;
mod stretch;
mod tracks;
mod trips;

use std::io::{Write, stdout};
use std::path::Path;
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result, bail};
use scenario::{AGENT, Part, SERVICE};
use sidecar_core::config::Config;
use stage::Stage;
use tracks::{Recording, Track};

const USAGE: &str = "usage: cargo xtask bench detection [STEP [FOLDER]]

  all                 both recordings, then score (the default)
  rehearse            run each task once, and show the steps that fail
  record-ordinary     record the tasks, for 20 minutes
  record-accidents    record the accidents, for 5 minutes
  tune                replay the accidents, and each half of the tuning tasks against the other
  score               replay the accidents and the held-out tasks

FOLDER keeps the image and the recordings. The default is target/detection.";
const LIMITS: &str = "declared limits";
const TRAINED: [&str; 2] = ["isolation_forest", "autoencoder"];
const LENGTH: Duration = Duration::from_secs(20 * 60);

fn main() -> Result<()> {
    let mut arguments = env::args().skip(1);
    let step = arguments.next().unwrap_or("all".into());
    let usual = concat!(env!("CARGO_MANIFEST_DIR"), "/../target/detection");
    let folder = arguments.next().unwrap_or(usual.into());
    fs::create_dir_all(&folder).with_context(|| format!("cannot make {folder}"))?;
    let folder = &Path::new(&folder).canonicalize()?;
    match step.as_str() {
        "all" => {
            record::ordinary(&Stage::new(folder)?, folder, LENGTH)?;
            record::accidents(folder)?;
            replay(folder, Part::HeldOut)
        }
        "rehearse" => record::rehearse(&Stage::new(folder)?),
        "record-ordinary" => record::ordinary(&Stage::new(folder)?, folder, LENGTH),
        "record-accidents" => record::accidents(folder),
        "tune" => replay(folder, Part::Tuning),
        "score" => replay(folder, Part::HeldOut),
        _ => bail!(USAGE),
    }
}

/// The default config, and the others that it is compared with.
fn configs() -> Result<Vec<(&'static str, Config)>> {
    let with = |detector: &str| {
        let detectors = format!(r#"["zscore", "moving_average", "pattern", "{detector}"]"#);
        format!("[[profile]]\nname = \"default\"\nbaseline.detectors = {detectors}")
    };
    let texts = [
        ("the default config", String::new()),
        (LIMITS, include_str!("limits.toml").into()),
        (TRAINED[0], with(TRAINED[0])),
        (TRAINED[1], with(TRAINED[1])),
    ];
    texts.into_iter().map(|(name, text)| Ok((name, Config::parse(&text, name)?))).collect()
}

/// Prints the figures. Unless `evaluated` is the held-out part, that is not even read.
fn replay(folder: &Path, evaluated: Part) -> Result<()> {
    let is_in = |name: &str, part: Part| name.starts_with(part.prefix());
    let wanted = |name: &str| is_in(name, Part::Tuning) || is_in(name, evaluated);
    let ordinary = Recording::read(&folder.join(record::ORDINARY), wanted)?;
    let accidents = Recording::read(&folder.join(record::ACCIDENTS), |_| true)?;
    let (tuning, held_out): (Vec<&Track>, Vec<&Track>) =
        ordinary.tracks.iter().partition(|track| is_in(&track.name, Part::Tuning));
    let service = ordinary.track(&format!("{}{SERVICE}-0", Part::Tuning.prefix()))?;
    let (header, cases) = (&ordinary.header, trips::cases(&accidents, service)?);

    writeln!(
        stdout(),
        "The recorder dropped {} observations",
        ordinary.dropped + accidents.dropped
    )?;
    writeln!(stdout(), "Baselines, as the tuning tasks repeat")?;
    false_alerts::growth(header, &tuning)?;
    for (name, config) in configs()? {
        writeln!(stdout(), "\nWith {name}\n Ordinary work")?;
        let learned = false_alerts::warm(header, &config, &tuning)?;
        if evaluated == Part::HeldOut {
            let (services, agents): (Vec<_>, Vec<_>) =
                held_out.iter().partition(|track| track.name.contains(SERVICE));
            false_alerts::count(header, &config, &learned, &agents)?;
            false_alerts::count(header, &config, &learned, &services)?;
        } else {
            let half = |first| tuning.iter().copied().skip(first).step_by(2).collect::<Vec<_>>();
            for (teachers, pupils) in [(half(0), half(1)), (half(1), half(0))] {
                let learned = false_alerts::warm(header, &config, &teachers)?;
                false_alerts::count(header, &config, &learned, &pupils)?;
            }
        }
        // The trained detectors only warn, which hours of stretched seconds would not change.
        let trains = TRAINED.contains(&name);
        let cases = &cases[..cases.len() - if trains { trips::STRETCHED } else { 0 }];
        if name != LIMITS {
            writeln!(stdout(), " Accidents against the steady baseline, by statistics alone")?;
            trips::show(header, &config, &learned, cases, SERVICE)?;
        }
        writeln!(stdout(), " Accidents against the wide baseline")?;
        trips::show(header, &config, &learned, cases, AGENT)?;
    }
    Ok(())
}
