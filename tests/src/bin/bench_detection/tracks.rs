//! A recording taken apart by sandbox, and the replay of any choice of them.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use sidecar::cli::replay::{Replay, Summary};
use sidecar::recording::{Header, Line, Reader};
use sidecar_core::config::Config;
use sidecar_core::detect::learned::{Baseline, BaselineKey};
use sidecar_core::model::{
    AlertRecord, Body, CgroupId, Description, Entry, Level, Moment, Observation,
};

/// All that was seen of one sandbox, each with its line's number.
#[derive(Clone)]
pub struct Track {
    pub name: String,
    pub image: String,
    pub cgroup: CgroupId,
    pub seen: Vec<(usize, Moment, Observation)>,
}

impl Track {
    /// Its lines, as if it had run `image`.
    pub fn lines_as(&self, image: &str) -> impl Iterator<Item = (Moment, Observation)> {
        self.seen.iter().cloned().map(move |(_, time, mut observation)| {
            match &mut observation {
                Observation::Started(arrival) => arrival.description.image = image.into(),
                Observation::Renamed(description) => description.image = image.into(),
                _ => {}
            }
            (time, observation)
        })
    }
}

pub struct Recording {
    pub header: Header,
    pub tracks: Vec<Track>,
    /// The observations that the recorder dropped.
    pub dropped: u64,
}

impl Recording {
    pub fn read(path: &Path) -> Result<Self> {
        let reader = Reader::open(path)?;
        let (header, mut tracks) = (reader.header.clone(), BTreeMap::new());
        let (mut dropped, mut complete) = (0, false);
        for (number, line) in reader.enumerate() {
            match line? {
                Line::Seen(time, cgroup, observation) => {
                    if let Observation::Started(arrival) = &observation {
                        let Description { name, image, .. } = arrival.description.clone();
                        let image = image.split(':').next().unwrap_or_default().into();
                        tracks.insert(cgroup, Track { name, image, cgroup, seen: Vec::new() });
                    }
                    tracks
                        .entry(cgroup)
                        .and_modify(|track| track.seen.push((number, time, observation)));
                }
                Line::Dropped(count) => dropped += count,
                Line::End => complete = true,
                Line::Baseline(_) => {}
            }
        }
        ensure!(complete, "{} was cut short; record it again", path.display());
        Ok(Self { header, tracks: tracks.into_values().collect(), dropped })
    }

    pub fn track(&self, name: &str) -> Result<&Track> {
        let found = self.tracks.iter().find(|track| track.name == name);
        found.with_context(|| format!("{name} is not in the recording; record it again"))
    }
}

/// The lines of `tracks`, in the order in which they were recorded.
pub fn side_by_side<'a>(tracks: &[&'a Track]) -> Vec<(Moment, CgroupId, &'a Observation)> {
    let each = |track: &&'a Track| {
        let cgroup = track.cgroup;
        track.seen.iter().map(move |(number, time, seen)| (*number, (*time, cgroup, seen)))
    };
    let mut lines: Vec<_> = tracks.iter().flat_map(each).collect();
    lines.sort_by_key(|&(number, _)| number);
    lines.into_iter().map(|(_, line)| line).collect()
}

pub type Learned = Vec<(BaselineKey, Baseline)>;

/// A replay in which nothing is paused, so that every alert is counted.
pub struct Trial {
    replay: Replay,
    /// The warnings and the critical alerts.
    pub alerts: Vec<(jiff::Timestamp, AlertRecord)>,
}

fn serious(entries: Vec<Entry>) -> impl Iterator<Item = (jiff::Timestamp, AlertRecord)> {
    entries.into_iter().filter_map(|entry| match entry.body {
        Body::Alert(alert) if alert.level > Level::Info => Some((entry.time, *alert)),
        _ => None,
    })
}

impl Trial {
    pub fn new(header: &Header, config: &Config, learned: &Learned) -> Result<Self> {
        let mut replay = Replay::new(header, config.clone(), true)?;
        *replay.baselines() = learned.iter().cloned().collect();
        Ok(Self { replay, alerts: Vec::new() })
    }

    pub fn see(&mut self, time: Moment, cgroup: CgroupId, observation: Observation) {
        self.alerts.extend(serious(self.replay.take(time, cgroup, observation)));
    }

    pub fn learned(&mut self) -> Learned {
        let baselines = self.replay.baselines().iter();
        baselines.map(|(key, baseline)| (key.clone(), baseline.clone())).collect()
    }

    pub fn finish(mut self) -> (Vec<(jiff::Timestamp, AlertRecord)>, Summary) {
        let (entries, summary) = self.replay.finish();
        self.alerts.extend(serious(entries));
        (self.alerts, summary)
    }
}
