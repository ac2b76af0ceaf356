//! Parses the statistics of processes, and of the controllers in their v1 and v2 forms.

use super::files;

/// The flag of a process that has forked and not yet called exec.
const PF_FORKNOEXEC: u64 = 0x40;
const PF_KTHREAD: u64 = 0x20_0000;
/// cgroup v1 writes "no limit" as a number just under 2^63.
const UNLIMITED: u64 = 1 << 62;

/// What `/proc/PID/stat` says.
pub struct ProcessStat {
    pub parent: u32,
    /// When it started, in clock ticks since the boot.
    pub started: u64,
    /// Set if it has not called exec since it was forked.
    pub forked: bool,
    /// Set if it only waits to be reaped.
    pub has_ended: bool,
    /// Set if it is stopped, has ended, or is in a sleep that a signal would end.
    pub rests: bool,
    pub is_kernel_thread: bool,
}

impl ProcessStat {
    pub fn read(pid: u32) -> Option<Self> {
        let stat = files::read(format!("/proc/{pid}/stat")).ok()?;
        // The name comes first, in brackets, and may hold anything.
        let fields: Vec<&str> = stat.rsplit_once(") ")?.1.split(' ').collect();
        let number = |place: usize| fields.get(place)?.parse::<u64>().ok();
        Some(Self {
            parent: number(1)? as u32,
            started: number(19)?,
            forked: number(6)? & PF_FORKNOEXEC != 0,
            has_ended: fields[0] == "Z",
            rests: matches!(fields[0], "S" | "T" | "t" | "Z"),
            is_kernel_thread: number(6)? & PF_KTHREAD != 0,
        })
    }
}

/// The number on the line that starts with the word `key`.
pub fn field(text: &str, key: &str) -> Option<u64> {
    text.lines().find_map(|line| {
        let rest = line.strip_prefix(key).filter(|rest| rest.starts_with([' ', '\t']))?;
        rest.split_ascii_whitespace().next()?.parse().ok()
    })
}

/// A file that holds one number, or `max`.
pub fn single(text: &str) -> Option<u64> {
    text.trim().parse().ok()
}

/// The microseconds in which some task was held up, from a `*.pressure` file.
pub fn pressure(text: &str) -> Option<u64> {
    single(text.lines().find(|line| line.starts_with("some "))?.rsplit_once("total=")?.1)
}

/// What `memory.stat` says.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct MemoryStat {
    /// Bytes that the kernel cannot reclaim by dropping a cache.
    pub held: u64,
    /// Bytes written that the disk has not been handed yet.
    pub dirty: u64,
    /// The tightest limit on the cgroup or above it, which only v1 reports in this file.
    pub limit: Option<u64>,
}

pub fn memory(text: &str) -> Option<MemoryStat> {
    let sum = |keys: &[&str]| keys.iter().filter_map(|key| field(text, key)).sum::<u64>();
    let Some(anon) = field(text, "anon") else {
        // v1 lumps the kernel's memory with its caches of names and inodes, so that is left out.
        return Some(MemoryStat {
            held: field(text, "total_rss")? + sum(&["total_shmem"]),
            dirty: sum(&["total_dirty"]),
            limit: field(text, "hierarchical_memory_limit").filter(|&limit| limit < UNLIMITED),
        });
    };
    let kernel = match field(text, "kernel") {
        Some(all) => all.saturating_sub(sum(&["slab_reclaimable"])),
        None => sum(&["kernel_stack", "pagetables", "percpu", "slab_unreclaimable"]),
    };
    Some(MemoryStat {
        held: anon + kernel + sum(&["shmem", "sock"]),
        dirty: sum(&["file_dirty"]),
        limit: None,
    })
}

/// Bytes read and written.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Io {
    pub read: u64,
    pub written: u64,
}

impl Io {
    pub fn each(self, other: Self, combine: impl Fn(u64, u64) -> u64) -> Self {
        Self { read: combine(self.read, other.read), written: combine(self.written, other.written) }
    }
}

/// Sums `io.stat`, or v1's `blkio.throttle.io_service_bytes_recursive`.
///
/// A byte that passes through a stacked device (LVM, RAID, dm-crypt) is listed again for the disk below it.
pub fn io(text: &str, is_stacked: impl Fn(&str) -> bool) -> Io {
    let mut layers = [Io::default(); 2];
    for (device, rest) in text.lines().filter_map(|line| line.split_once(' ')) {
        let v2 = |key| rest.split(' ').find_map(|pair| pair.strip_prefix(key)?.parse().ok());
        let read = v2("rbytes=").or_else(|| field(rest, "Read")).unwrap_or(0);
        let written = v2("wbytes=").or_else(|| field(rest, "Write")).unwrap_or(0);
        if read > 0 || written > 0 {
            let layer = &mut layers[usize::from(is_stacked(device))];
            *layer = layer.each(Io { read, written }, u64::saturating_add);
        }
    }
    layers[0].each(layers[1], u64::max)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_leaves_out_caches_in_every_format() {
        let held = |text| memory(text).map(|memory| memory.held);
        let new = "anon 100\nfile 9000\nkernel 530\nkernel_stack 10\nsock 4\nshmem 50\nanon_thp 64\nslab_reclaimable 500\n";
        assert_eq!(held(new), Some(184));
        let old = "anon 100\nfile 9000\nkernel_stack 10\nshmem 50\nslab_reclaimable 500\nslab_unreclaimable 7\n";
        assert_eq!(held(old), Some(167));
        let v1 = "rss 1\nhierarchical_memory_limit 9223372036854771712\ntotal_cache 9000\ntotal_rss 100\ntotal_shmem 50\n";
        assert_eq!(memory(v1), Some(MemoryStat { held: 150, dirty: 0, limit: None }));
        assert_eq!(held(""), None);
    }

    #[test]
    fn a_byte_through_a_stacked_device_counts_once() {
        let v2 = "253:0 rbytes=10 wbytes=20 rios=1 wios=2 dbytes=99\n8:0 rbytes=10 wbytes=20\n8:16 rbytes=1 wbytes=2\n7:0 \n";
        assert_eq!(io(v2, |device| device == "253:0"), Io { read: 11, written: 22 });
        let v1 = "8:0 Read 10\n8:0 Write 20\n8:0 Sync 30\n8:0 Total 30\nTotal 30\n";
        assert_eq!(io(v1, |_| false), Io { read: 10, written: 20 });
    }
}
