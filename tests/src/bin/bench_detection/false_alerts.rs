//! Replays ordinary work against baselines that other work has warmed, where every alert is a false one.

use std::io::{Write, stdout};

use anyhow::{Result, ensure};
use sidecar::recording::Header;
use sidecar_core::config::Config;
use sidecar_core::detect::learned::{Stored, ThingKind};
use sidecar_core::model::Level;

use crate::tracks::{Learned, Recording, Track, Trial, side_by_side};

/// What `tracks` teach, side by side.
pub fn warm(header: &Header, config: &Config, tracks: &[&Track]) -> Result<Learned> {
    let mut trial = Trial::new(header, config, &Learned::new())?;
    for (time, cgroup, observation) in side_by_side(tracks) {
        trial.see(time, cgroup, observation.clone());
    }
    Ok(trial.learned())
}

/// Replays each of `tracks` by itself as `image`, from the baselines as `learned`, so that none learns from another.
pub fn count(
    header: &Header,
    config: &Config,
    learned: &Learned,
    tracks: &[&Track],
    image: &str,
) -> Result<()> {
    let (mut seconds, mut infos, mut lost, mut alerts) = (0.0, 0, 0, Vec::new());
    for track in tracks {
        let mut trial = Trial::new(header, config, learned)?;
        track.lines_as(image).for_each(|(time, seen)| trial.see(time, track.cgroup, seen));
        let (found, summary) = trial.finish();
        alerts.extend(found.into_iter().map(|(_, alert)| alert));
        seconds += summary.sandbox_seconds;
        (infos, lost) = (infos + summary.alerts.info, lost + summary.lost);
    }
    let at = |level| alerts.iter().filter(|alert| alert.level == level).count();
    let (critical, warnings, hours) = (at(Level::Critical), at(Level::Warning), seconds / 3600.0);
    writeln!(
        stdout(),
        "  {} sandboxes, {hours:.1} sandbox-hours: {critical} critical, {warnings} warnings \
         ({:.1} in 24 sandbox-hours), {infos} info; {lost} events lost",
        tracks.len(),
        warnings as f64 * 24.0 / hours,
    )?;
    for alert in alerts {
        writeln!(stdout(), "    {} [{}] {}", alert.level, alert.cause.name(), alert.message)?;
    }
    Ok(())
}

/// Warms the baselines from a cold start with the default config, and shows what they have become.
pub fn describe_warm_up(tuning: &Recording) -> Result<Learned> {
    let mut trial = Trial::new(&tuning.header, &Config::default(), &Learned::new())?;
    for (time, cgroup, observation) in side_by_side(&Vec::from_iter(&tuning.tracks)) {
        trial.see(time, cgroup, observation.clone());
    }
    let learned = trial.learned();
    writeln!(stdout(), "\nBaselines")?;
    for (key, baseline) in &learned {
        let known = ThingKind::ALL.iter().map(|&kind| baseline.known(kind).patterns().len());
        let warmth = baseline.warmth(baseline.last_settings());
        writeln!(
            stdout(),
            "  {key:16} {:>5}s learned, steady: {:5}, {:>4} things known, {} destinations, {:>3} KiB",
            warmth.learned.as_secs(),
            baseline.is_steady(),
            known.sum::<usize>(),
            baseline.destinations().len(),
            Stored::of(key, baseline).to_json().len().div_ceil(1024),
        )?;
        ensure!(warmth.is_warm(), "{key} is not warm; record the tuning part again");
    }
    let (alerts, _) = trial.finish();
    writeln!(stdout(), "  {} warnings or worse on the way, from a cold start", alerts.len())?;
    for (_, alert) in alerts {
        writeln!(stdout(), "    {} [{}] {}", alert.level, alert.cause.name(), alert.message)?;
    }
    Ok(learned)
}
