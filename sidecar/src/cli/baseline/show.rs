//! `sidecar baseline show`.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::time::Duration;

use serde::Serialize;
use sidecar_core::config::{BaselineSettings, Config};
use sidecar_core::detect::learned::{
    Band, Baseline, BaselineKey, DestinationStatus, Known, ThingKind, amount,
};
use sidecar_core::model::Signal;
use sidecar_core::model::text::{printable, span};

use super::super::{Common, Usage};

#[derive(Serialize)]
struct Summary {
    baseline: String,
    #[serde(flatten)]
    key: BaselineKey,
    warm: bool,
    learned_seconds: u64,
    warmup_seconds: u64,
    width: f64,
    steady: bool,
    signals: BTreeMap<Signal, Band>,
    destinations: Vec<DestinationStatus>,
    known: BTreeMap<ThingKind, Known>,
}

impl Summary {
    fn of(key: BaselineKey, mut baseline: Baseline, settings: &BaselineSettings) -> Self {
        baseline.apply_settings(settings);
        let warmth = baseline.warmth(settings);
        Self {
            baseline: key.to_string(),
            key,
            warm: warmth.is_warm(),
            learned_seconds: warmth.learned.as_secs(),
            warmup_seconds: warmth.needed.as_secs(),
            width: baseline.width(),
            steady: baseline.is_steady(),
            destinations: baseline.destinations(),
            signals: Signal::ALL
                .iter()
                .filter_map(|&signal| Some((signal, baseline.band(signal)?)))
                .collect(),
            known: ThingKind::ALL
                .iter()
                .map(|&kind| (kind, baseline.known(kind).clone()))
                .collect(),
        }
    }

    fn headline(&self) -> String {
        let time = |seconds| span(Duration::from_secs(seconds));
        let state = match self.steady {
            _ if !self.warm => format!(
                "warming up, {} of {}",
                time(self.learned_seconds),
                time(self.warmup_seconds)
            ),
            true => format!("warm, steady, {} learned", time(self.learned_seconds)),
            false => format!(
                "warm, {} learned. It has seen no steady work, so it alerts on traffic and not on local effort",
                time(self.learned_seconds)
            ),
        };
        format!("{}: {state}", printable(&self.baseline))
    }

    fn detail(&self, out: &mut impl Write) -> io::Result<()> {
        writeln!(
            out,
            "\n  {:<15} {:>14} {:>14} {:>14}",
            "EACH SECOND", "MEAN", "WARNING", "CRITICAL"
        )?;
        for (&signal, band) in &self.signals {
            let [mean, warning, critical] =
                [band.mean, band.warning, band.critical].map(|value| amount(signal, value));
            writeln!(out, "  {signal:<15} {mean:>14} {warning:>14} {critical:>14}")?;
        }
        for usual in &self.destinations {
            writeln!(out, "\n  to {}", printable(&usual.destination))?;
            for (&signal, band) in &usual.signals {
                let [mean, warning, critical] =
                    [band.expected, band.warning, band.critical].map(|value| amount(signal, value));
                writeln!(out, "    {signal:<13} {mean:>14} {warning:>14} {critical:>14}")?;
            }
        }
        for (kind, known) in self.known.iter().filter(|(_, known)| known.patterns().len() > 0) {
            let full =
                if known.overflowed() { ", and more for which there was no room" } else { "" };
            writeln!(out, "\n  {kind} ({}{full})", known.patterns().len())?;
            known.patterns().try_for_each(|pattern| writeln!(out, "    {}", printable(pattern)))?;
        }
        writeln!(out)
    }
}

pub fn print(
    baselines: BTreeMap<BaselineKey, Baseline>,
    in_detail: bool,
    common: &Common,
) -> anyhow::Result<()> {
    let config = common
        .config
        .as_deref()
        .map(Config::load)
        .transpose()
        .map_err(|error| Usage(error.to_string()))?;
    let mut out = io::stdout().lock();
    if baselines.is_empty() && !common.json {
        writeln!(out, "{}", super::none_yet(common))?;
    }
    for (key, baseline) in baselines {
        let profile = config.as_ref().and_then(|config| config.profile(&key.profile));
        let settings = profile
            .map_or_else(|| baseline.last_settings().clone(), |profile| profile.baseline.clone());
        let summary = Summary::of(key, baseline, &settings);
        if common.json {
            writeln!(out, "{}", serde_json::to_string(&summary)?)?;
        } else {
            writeln!(out, "{}", summary.headline())?;
            if in_detail {
                summary.detail(&mut out)?;
            }
        }
    }
    Ok(())
}
