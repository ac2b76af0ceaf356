//! The source of a guest-kernel sandbox's traffic, whose packets belong to no socket of the host's: its interfaces.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::MetadataExt;

use sidecar_core::model::{Capability, CgroupId, EventKind, Runtime, Sample, Signal};

use super::api::{Source, SourceSetup, Update};
use crate::registry::{Registry, Sandbox};
use crate::sandbox::{Cgroup, files};

/// The number of readings between scans for interfaces.
const SURVEY_EVERY: u32 = 10;
const MAX_PROCESSES: usize = 16;
const MAX_DESCRIPTORS: usize = 512;

/// Opens the source.
pub fn open(_: &SourceSetup<'_>) -> anyhow::Result<Box<dyn Source>> {
    Ok(Box::<Interfaces>::default())
}

#[derive(Default)]
struct Interfaces(HashMap<CgroupId, Meter>);

impl Source for Interfaces {
    fn capabilities(&self, sandbox: &Sandbox) -> Vec<(EventKind, Capability)> {
        sandbox
            .description
            .runtime
            .iter()
            .map(|_| (EventKind::Network, Capability::Counted))
            .collect()
    }

    fn sample(&mut self, sandbox: &Sandbox, _: &Registry, sample: &mut Sample) -> Vec<Update> {
        if let (Some(runtime), Some(cgroup)) = (sandbox.description.runtime, &sandbox.cgroup)
            && let Some([received, sent]) =
                self.0.entry(sandbox.id).or_default().read(cgroup, runtime)
        {
            sample.counts.extend([(Signal::BytesIn, received), (Signal::BytesOut, sent)]);
            // A microVM that sends is not paused. The host's kernel may go on sending for a paused gVisor.
            if runtime == Runtime::Microvm && sent > 0 {
                cgroup.note_work(sample.span);
            }
        }
        Vec::new()
    }

    fn end(&mut self, id: CgroupId) {
        self.0.remove(&id);
    }
}

/// Reads how much one sandbox has received and sent, headers included.
#[derive(Default)]
struct Meter {
    /// A process that sees the interfaces, and their names.
    place: Option<(u32, Vec<String>)>,
    last: Option<[u64; 2]>,
    readings: u32,
}

/// Each interface's name, and the bytes that it has received and sent.
fn counters(table: &str) -> impl Iterator<Item = (&str, [u64; 2])> {
    table.lines().filter_map(|line| {
        let (name, numbers) = line.rsplit_once(':')?;
        let mut numbers = numbers.split_whitespace();
        Some((name.trim(), [numbers.next()?.parse().ok()?, numbers.nth(7)?.parse().ok()?]))
    })
}

fn table(pid: u32) -> Option<String> {
    files::read(format!("/proc/{pid}/net/dev")).ok()
}

/// The tap devices that a process has open.
fn taps(pid: u32) -> Vec<String> {
    let open = fs::read_dir(format!("/proc/{pid}/fdinfo")).into_iter().flatten().flatten();
    let name = |about: String| {
        about.lines().find_map(|line| Some(line.strip_prefix("iff:")?.trim().to_owned()))
    };
    open.take(MAX_DESCRIPTORS).filter_map(|entry| name(files::read(entry.path()).ok()?)).collect()
}

/// The interfaces of a process's network namespace, unless that is the host's.
fn own_interfaces(pid: u32) -> Vec<String> {
    let namespace = |of: &str| Some(fs::metadata(format!("/proc/{of}/ns/net")).ok()?.ino());
    let is_hosts = ["1", "self"].map(namespace).contains(&namespace(&pid.to_string()));
    let table = table(pid).filter(|_| !is_hosts).unwrap_or_default();
    counters(&table).map(|(name, _)| name.to_owned()).filter(|name| name != "lo").collect()
}

impl Meter {
    /// The bytes received and sent since the last reading. `None` if they cannot be told from the host's.
    fn read(&mut self, cgroup: &Cgroup, runtime: Runtime) -> Option<[u64; 2]> {
        if self.readings < SURVEY_EVERY || self.readings.is_multiple_of(SURVEY_EVERY) {
            let interfaces = if runtime == Runtime::Microvm { taps } else { own_interfaces };
            let places = cgroup.pids().into_iter().take(MAX_PROCESSES);
            let place = places.map(|pid| (pid, interfaces(pid))).find(|(_, all)| !all.is_empty());
            if place != self.place {
                (self.place, self.last) = (place, None);
            }
        }
        self.readings = self.readings.wrapping_add(1);
        let Some((pid, names)) = &self.place else {
            // A microVM that is seen to have no tap device sends nothing.
            let is_seen = |pid: &u32| fs::read_link(format!("/proc/{pid}/exe")).is_ok();
            return (runtime == Runtime::Microvm && cgroup.pids().first().is_some_and(is_seen))
                .then_some([0, 0]);
        };
        let table = table(*pid)?;
        let own = counters(&table).filter(|(name, _)| names.iter().any(|own| own == name));
        let mut now = own.fold([0, 0], |sum, (_, bytes)| [sum[0] + bytes[0], sum[1] + bytes[1]]);
        // What a tap device receives, its guest has sent.
        if runtime == Runtime::Microvm {
            now.reverse();
        }
        let before = self.last.replace(now).unwrap_or(now);
        Some([0, 1].map(|way| now[way].saturating_sub(before[way])))
    }
}
