//! Reads a sandbox's resource use from the v2 controllers, the v1 controllers or `/proc`, whichever this host has.

use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use sidecar_core::model::Resources;

use super::disks::Disks;
use super::files::{self, Polled};
use super::members::Members;
use super::stats::{self, Io};
use super::{Cgroup, Host, quota};

/// The number of samples between scans for controllers and limits.
const SURVEY_EVERY: u64 = 10;
/// A runtime sets up a new cgroup in several steps, so each of the first samples scans again.
const FIRST_SURVEYS: u64 = 3;
/// The number of samples between scans while the sandbox uses no CPU. One that is asleep is scanned when it has woken.
const SURVEY_AT_REST_EVERY: u64 = 60;
/// The number of samples between readings of the tasks and the state of a sandbox that is asleep.
const READ_ASLEEP_EVERY: u64 = 30;
/// CPU pressure is not read for a sandbox that used less CPU than this since its last sample. A quota of less than a
/// core scales the threshold down.
const NOTABLE_CPU: Duration = Duration::from_millis(10);

/// Reads one sandbox's resources, its child cgroups included. Meant to be asked once a second.
pub struct Sampler {
    cgroup: Cgroup,
    disks: Disks,
    cpu: Option<Polled>,
    memory: Option<Polled>,
    tasks: Option<Polled>,
    io: Option<Polled>,
    /// Whether `io` is the v2 controller, which alone is charged for buffered writes.
    io_is_whole: bool,
    members: Members,
    written_by_ended: u64,
    /// The value of `written_by_ended` when the cgroup's own I/O count was last read.
    written_by_ended_at_read: u64,
    /// The CPU time as [`Self::poll_cpu`] last read it.
    polled_cpu: Option<Duration>,
    /// Samples since the cgroup was first seen with a process in it.
    age: u64,
    last: Resources,
    /// The latest result of [`Self::rests`]. `surveyed` is the CPU time at the last scan.
    is_at_rest: bool,
    surveyed: Option<Duration>,
    /// Set from a sample with neither a syscall nor CPU time, until either is seen.
    is_asleep: bool,
}

impl Sampler {
    /// A sampler for `cgroup`. It reads nothing until the first sample.
    pub fn new(cgroup: Cgroup) -> Self {
        Self {
            cgroup,
            disks: Disks::default(),
            cpu: None,
            memory: None,
            tasks: None,
            io: None,
            io_is_whole: false,
            members: Members::default(),
            written_by_ended: 0,
            written_by_ended_at_read: 0,
            polled_cpu: None,
            age: 0,
            last: Resources::default(),
            is_at_rest: false,
            surveyed: None,
            is_asleep: false,
        }
    }

    /// Names the host folders that the sandbox writes to, beside the mounts that it is found to have. The first 16 count.
    pub fn set_folders(&mut self, folders: impl IntoIterator<Item = PathBuf>) {
        self.disks.set_folders(folders);
    }

    /// Sets the bytes that the probes saw ended tasks write. A short command can come and go between two samples.
    pub fn set_written_by_ended(&mut self, bytes: u64) {
        self.written_by_ended = bytes;
    }

    /// Reads the CPU time between samples, if it has reached `from`. The counter disappears with the cgroup.
    pub fn poll_cpu(&mut self, from: Duration) {
        if self.last.cpu.unwrap_or_default() >= from {
            if self.cpu.is_none() {
                self.cpu = Polled::open(&self.cgroup, "cpu.stat");
            }
            self.polled_cpu = self.polled_cpu.max(self.cpu());
        }
    }

    /// Whether the sandbox has used no CPU since the last sample, so that the next can skip its reads. False now and
    /// then, since a process can be moved in or frozen without running.
    ///
    /// A task that sleeps wakes by leaving a syscall. So while a sandbox at rest `is_silent`, having left none, even
    /// its CPU time is read only every tenth time.
    pub fn rests(&mut self, is_silent: bool) -> bool {
        let is_asleep = is_silent && self.is_asleep && self.age >= FIRST_SURVEYS;
        let has_used_none = || self.last.cpu.is_some() && self.cpu() == self.last.cpu;
        self.is_at_rest = match (is_asleep, self.is_due()) {
            (true, false) => true,
            (true, true) => !self.age.is_multiple_of(READ_ASLEEP_EVERY) && has_used_none(),
            (false, is_due) => !is_due && has_used_none(),
        };
        self.is_asleep = is_asleep || is_silent && self.is_at_rest;
        self.is_at_rest
    }

    /// Whether the cgroup counts its memory. If not, that is summed over its processes.
    pub fn has_memory_controller(&self) -> bool {
        self.memory.is_some()
    }

    fn is_due(&self) -> bool {
        self.age < FIRST_SURVEYS || self.age.is_multiple_of(SURVEY_EVERY)
    }

    fn cpu(&self) -> Option<Duration> {
        stats::field(&self.read(&self.cpu)?, "usage_usec").map(Duration::from_micros)
    }

    fn cpu_wait(&self) -> Option<Duration> {
        let text = files::read_at(&self.cgroup, "cpu.pressure").ok()?;
        stats::pressure(&text).map(Duration::from_micros)
    }

    /// Reads the sandbox now. Totals never fall: once the cgroup is gone they stay, and the gauges are `None`.
    pub fn sample(&mut self, host: &Host) -> Resources {
        if std::mem::take(&mut self.is_at_rest) {
            self.age += 1;
            return self.with_room(host);
        }
        let early = self.age < FIRST_SURVEYS
            || !self.is_asleep && self.age.is_multiple_of(SURVEY_AT_REST_EVERY);
        let due = self.is_due() && (early || self.cpu() != self.surveyed);
        if due {
            self.survey();
        }
        let cpu = self.cpu();
        if due && early && cpu != self.surveyed || self.disks.is_stale() {
            self.disks.survey(&self.cgroup, host);
        }
        self.surveyed = if due { cpu } else { self.surveyed };
        if cpu.is_none() && !self.cgroup.exists() {
            return self.after_removal();
        }
        let tasks = self
            .read(&self.tasks)
            .and_then(|text| stats::single(&text))
            .or_else(|| Some(files::ids(self.cgroup.as_fd(), "cgroup.threads").ok()?.len() as u64));
        // An idle sandbox has neither allocated nor written, and the other files cost the most to read.
        if due || cpu.is_none() || (cpu, tasks) != (self.last.cpu, self.last.tasks) {
            self.read_memory_and_io(host);
        }
        self.age += u64::from(self.age > 0 || tasks != Some(0));
        let notable = NOTABLE_CPU.mul_f64(self.last.room.cpu_quota.unwrap_or(1.0).min(1.0));
        let has_run = cpu > self.last.cpu.map(|last| last + notable);
        self.last.cpu_wait = has_run.then(|| self.cpu_wait()).flatten();
        self.is_asleep &= cpu.is_some() && cpu == self.last.cpu;
        self.last.cpu = self.last.cpu.max(cpu);
        self.last.tasks = tasks;
        // Its last process can end, and the cgroup go, between any two of these reads.
        let is_partial = [tasks, self.last.memory, self.last.disk_written].contains(&None);
        self.last.is_vacant = is_partial && !self.cgroup.populated();
        self.with_room(host)
    }

    /// The last sample, with what is known of the time after it.
    fn after_removal(&self) -> Resources {
        // Tasks also count writes that never reached a disk, so only those that ended since the last reading add to it.
        let since = self.written_by_ended.saturating_sub(self.written_by_ended_at_read);
        let written = self.last.disk_written.unwrap_or(0).saturating_add(since);
        let written = Some(written.min(self.written_by_ended)).filter(|&bytes| bytes > 0);
        Resources {
            memory: None,
            tasks: None,
            is_vacant: true,
            cpu: self.last.cpu.max(self.polled_cpu),
            disk_written: self.last.disk_written.max(written),
            ..self.last
        }
    }

    fn with_room(&mut self, host: &Host) -> Resources {
        self.last.room.host_memory = host.memory;
        self.last.room.host_memory_available = host.memory_available;
        self.disks.read(&self.cgroup, host, &mut self.last.room);
        self.last
    }

    fn read(&self, file: &Option<Polled>) -> Option<String> {
        file.as_ref()?.read(&self.cgroup)
    }

    fn read_memory_and_io(&mut self, host: &Host) {
        let memory = self.read(&self.memory).and_then(|text| stats::memory(&text));
        // v1 lists no device until throttling is set up for it, which is not the same as no I/O.
        let disks = self.read(&self.io).filter(|text| self.io_is_whole || text.contains(':'));
        let disks = disks.map(|text| stats::io(&text, |device| host.is_stacked(device)));
        // Until the cgroup has been charged for a write, nothing shows that it would be.
        let is_charged = self.io_is_whole
            && !self.disks.has_uncharged_writes
            && disks.is_some_and(|io| io.written > 0);
        if memory.is_none() || !is_charged {
            self.members.update(&self.cgroup.pids());
        }
        // Processes that we cannot see, as from another pid namespace, still use memory, so a sum
        // of zero means unknown.
        let by_members =
            || self.members.memory().filter(|&bytes| bytes > 0 || !self.cgroup.populated());
        self.last.memory = memory.map(|memory| memory.held).or_else(by_members);
        self.last.room.memory_limit =
            memory.and_then(|memory| memory.limit).or(self.last.room.memory_limit);

        // Each source misses something and none counts too much, so the largest is the nearest.
        let by_members = self.members.io();
        if disks.or(by_members).is_some() {
            // A buffered write reaches the disk up to half a minute later.
            let waiting = Io { read: 0, written: memory.map_or(0, |memory| memory.dirty) };
            let io = disks.unwrap_or_default().each(waiting, u64::saturating_add);
            let io = io.each(by_members.unwrap_or_default(), u64::max);
            let io = io.each(
                Io { read: 0, written: if is_charged { 0 } else { self.written_by_ended } },
                u64::max,
            );
            self.written_by_ended_at_read = self.written_by_ended;
            self.last.disk_read = self.last.disk_read.max(Some(io.read));
            self.last.disk_written = self.last.disk_written.max(Some(io.written));
        }
    }

    /// Finds the files to read, and reads the limits. Both can change while a sandbox runs.
    fn survey(&mut self) {
        let cgroup = &self.cgroup;
        // A v1 cgroup is found through its processes, so an empty cgroup keeps the one that was last found. Without
        // spare descriptors, the open files could not be replaced.
        if self.age > 0 && !cgroup.populated()
            || cgroup.trees().check_descriptors(cgroup.path()).is_err()
        {
            return;
        }
        let v2 = |name: &str| Polled::open(cgroup, name);
        let v1 = |controller, name: &str| Polled::open(cgroup, cgroup.twin(controller)?.join(name));
        self.cpu = v2("cpu.stat");
        self.memory = v2("memory.stat").or_else(|| v1("memory", "memory.stat"));
        self.io = v2("io.stat");
        self.io_is_whole = self.io.is_some();
        if !self.io_is_whole {
            self.io = v1("blkio", "blkio.throttle.io_service_bytes_recursive");
        }
        let pids = cgroup.twin("pids").unwrap_or_else(|| ".".into());
        self.tasks = Polled::open(cgroup, pids.join("pids.current"));
        self.last.room.task_limit = self.tightest(&pids, "pids.max");
        self.last.room.memory_limit = self.tightest(Path::new("."), "memory.max");
        self.last.room.cpu_quota = quota::cores(cgroup);
    }

    /// The lowest limit in `folder` and the cgroups above it.
    fn tightest(&self, folder: &Path, file: &str) -> Option<u64> {
        let upwards =
            std::iter::successors(Some(folder.to_owned()), |folder| Some(folder.join("..")));
        upwards
            .take(self.cgroup.level() as usize)
            .filter_map(|folder| {
                stats::single(&files::read_at(&self.cgroup, folder.join(file)).ok()?)
            })
            .min()
    }
}
