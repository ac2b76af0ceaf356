//! Turns the probes' events about processes into those from which commands are put together.

use std::os::unix::ffi::OsStringExt;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use sidecar_common::event::{flag, kind};
use sidecar_common::{HASH_START, hash_step};
use sidecar_core::commands::line;
use sidecar_core::model::{
    Event, Exec, ExitStatus, FileCounts, FileOp, Moment, Observation, ProcessEvent, Script,
    Subject, text,
};

use crate::kernel::{self, RawEvent};
use crate::registry::Sandbox;
use crate::sandbox;
use crate::source::Update;

/// The most scripts of one sandbox that are read in a second.
const MAX_SCRIPTS: u32 = 8;

fn seen(time: Moment, event: ProcessEvent) -> Update {
    Update::Seen(time, Observation::Process(event))
}

/// The processes that `sandbox` has now.
pub fn list(sandbox: &Sandbox) -> Option<Update> {
    let processes = sandbox::list_processes(sandbox.cgroup.as_ref()?, kernel::now());
    Some(seen(kernel::now(), ProcessEvent::Listed(processes)))
}

/// What `raw` means, unless it is of another kind than a fork, an exit or a change.
pub fn translate(raw: &RawEvent) -> Option<Vec<Update>> {
    let (header, pid, after_input) = (&raw.header, raw.header.pid, raw.has(flag::AFTER_INPUT));
    let path = || if raw.has(flag::HEADLESS) { String::new() } else { raw.text() };
    let mut events = Vec::new();
    let event = match header.kind {
        kind::FORK => ProcessEvent::Forked { pid, parent: header.ppid, after_input },
        kind::EXIT => {
            let (made_and_changed, deleted) = (header.address.0, header.address.1);
            let (created, changed) = (made_and_changed & 0xffff_ffff, made_and_changed >> 32);
            let counts = FileCounts { created, changed, deleted };
            events.extend((counts.total() > 0).then_some(ProcessEvent::Unlisted { pid, counts }));
            let status = std::process::ExitStatus::from_raw(header.number.into());
            let status = match status.signal() {
                Some(signal) => ExitStatus::Signal(signal as u8),
                None => ExitStatus::Code(status.code().unwrap_or_default() as u8),
            };
            ProcessEvent::Exited { pid, status, input: header.cookie }
        }
        kind::CHANGE => {
            let op = *FileOp::ALL.get(usize::from(header.detail))?;
            ProcessEvent::Changed { pid, op, path: path(), after_input }
        }
        kind::READ_CHANGED => {
            let changed = SystemTime::UNIX_EPOCH + Duration::from_nanos(header.cookie);
            let age = changed.elapsed().unwrap_or_default().as_nanos() as u64;
            let changed = Moment(kernel::now().0.saturating_sub(age));
            ProcessEvent::ReadChanged { pid, path: path(), changed }
        }
        _ => return None,
    };
    events.push(event);
    Some(events.into_iter().map(|event| seen(raw.time(), event)).collect())
}

/// Describes one sandbox's execs.
#[derive(Default)]
pub struct Execs {
    /// The second in which the last script was read, and how many were read in that second.
    reads: (u64, u32),
}

impl Execs {
    /// What the process table needs of `event`, if it is an exec.
    pub fn describe(&mut self, raw: &RawEvent, event: &Event, sandbox: &Sandbox) -> Option<Update> {
        let (Subject::File { op: FileOp::Run, .. }, Some(process)) =
            (&event.subject, &event.process)
        else {
            return None;
        };
        let mut exec = Exec {
            process: process.clone(),
            cwd: raw.cwd(),
            streams: [raw.header.slot & 0xffff, raw.header.slot >> 16].map(u64::from),
            script: None,
        };
        exec.script = self.read_script(&exec, sandbox, raw.time());
        Some(seen(raw.time(), ProcessEvent::Exec(Box::new(exec))))
    }

    fn read_script(&mut self, exec: &Exec, sandbox: &Sandbox, now: Moment) -> Option<Script> {
        let given = line::renamed_script(&exec.process)?;
        let second = now.0 / 1_000_000_000;
        self.reads = (second, if self.reads.0 == second { self.reads.1 + 1 } else { 1 });
        let cgroup = sandbox.cgroup.as_ref().filter(|_| self.reads.1 <= MAX_SCRIPTS)?;
        let as_path =
            |text: &str| PathBuf::from(std::ffi::OsString::from_vec(text::to_bytes(text)));
        let path = as_path(exec.cwd.as_ref()?).join(as_path(given));
        let content = cgroup.read_script(exec.process.pid, &path)?;
        let digest = content.into_iter().fold(HASH_START, hash_step);
        Some(Script { name: text::base_name(given).into(), digest })
    }
}
