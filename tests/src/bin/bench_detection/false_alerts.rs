//! Replays ordinary work against baselines that other work has warmed, where every alert is a false one.

use std::io::{Write, stdout};

use anyhow::Result;
use sidecar::recording::Header;
use sidecar_core::config::Config;
use sidecar_core::detect::learned::{Stored, ThingKind};
use sidecar_core::model::Level;

use crate::tracks::{Learned, Track, Trial, side_by_side};

/// What `tracks` teach, side by side.
pub fn warm(header: &Header, config: &Config, tracks: &[&Track]) -> Result<Learned> {
    let mut trial = Trial::new(header, config, &Learned::new())?;
    for (time, cgroup, observation) in side_by_side(tracks) {
        trial.see(time, cgroup, observation.clone());
    }
    Ok(trial.learned())
}

/// Replays each of `tracks` by itself from the baselines as `learned`, so that none learns from another.
pub fn count(header: &Header, config: &Config, learned: &Learned, tracks: &[&Track]) -> Result<()> {
    let (mut seconds, mut infos, mut lost, mut alerts) = (0.0, 0, 0, Vec::new());
    for track in tracks {
        let mut trial = Trial::new(header, config, learned)?;
        for (_, time, observation) in &track.seen {
            trial.see(*time, track.cgroup, observation.clone());
        }
        let (found, summary) = trial.finish();
        alerts.extend(found);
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

/// Shows how the baselines grow, by the quarter, while `tracks` repeat their work.
pub fn growth(header: &Header, tracks: &[&Track]) -> Result<()> {
    let mut trial = Trial::new(header, &Config::default(), &Learned::new())?;
    let lines = side_by_side(tracks);
    for (quarter, lines) in (1..).zip(lines.chunks(lines.len().div_ceil(4))) {
        for &(time, cgroup, observation) in lines {
            trial.see(time, cgroup, observation.clone());
        }
        for (key, baseline) in trial.learned() {
            let known = ThingKind::ALL.iter().map(|&kind| baseline.known(kind).patterns().len());
            writeln!(
                stdout(),
                "  {quarter}/4 {key:16} {:>5} things known, {:>4} KiB, width {:.2}",
                known.sum::<usize>(),
                Stored::of(&key, &baseline).to_json().len().div_ceil(1024),
                baseline.width(),
            )?;
        }
    }
    let (alerts, _) = trial.finish();
    writeln!(stdout(), "  {} warnings or worse on the way, from a cold start", alerts.len())?;
    for alert in alerts {
        writeln!(stdout(), "    {} [{}] {}", alert.level, alert.cause.name(), alert.message)?;
    }
    Ok(())
}
