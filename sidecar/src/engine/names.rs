//! Reads `resolv.conf` and `hosts`.

use std::io::Read;
use std::net::{IpAddr, Ipv4Addr};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::time::{Duration, SystemTime};

use rustix::time::{ClockId, clock_getres};
use sidecar_common::slot::MAX_SEARCH_DOMAINS;
use sidecar_core::model::Moment;

use crate::kernel;

/// Docker's resolver on networks that users make.
pub(super) const EMBEDDED_RESOLVER: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 11);
const MAX_BYTES: u64 = 64 << 10;
const MAX_RESOLVERS: usize = 8;
const MAX_HOSTS: usize = 256;

/// How a sandbox turns names into addresses.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NameFiles {
    /// The DNS servers: the first 8.
    pub resolvers: Vec<IpAddr>,
    /// The search domains, in lower case.
    pub search: Vec<String>,
    /// The entries of `hosts`, in lower case: the first 256.
    pub hosts: Vec<(String, IpAddr)>,
}

impl NameFiles {
    /// The host's files, which a plain cgroup shares.
    pub fn of_host() -> Self {
        let mut names = Self::in_folder(Path::new("/etc"), None);
        if names.resolvers.is_empty() {
            // The C library's choice when no server is named.
            names.resolvers.push(Ipv4Addr::LOCALHOST.into());
        }
        names
    }

    /// Merges files that were read before a sandbox's first instruction with what its settings made `likely`.
    ///
    /// The files take precedence, as an engine does not report its own `--dns`. But Docker writes its embedded resolver
    /// into them only after the cgroup is made.
    pub fn or_likely(mut self, likely: &Self) -> Self {
        if self.resolvers.is_empty() || likely.resolvers == [EMBEDDED_RESOLVER] {
            self.resolvers.clone_from(&likely.resolvers);
        }
        if self.search.is_empty() {
            self.search.clone_from(&likely.search);
        }
        let more: Vec<_> =
            likely.hosts.iter().filter(|host| !self.hosts.contains(host)).cloned().collect();
        self.hosts.extend(more);
        self.hosts.truncate(MAX_HOSTS);
        self
    }

    /// Takes each file from a `later` reading, unless it was empty there.
    pub fn update(&mut self, later: Self) {
        if !later.resolvers.is_empty() {
            (self.resolvers, self.search) = (later.resolvers, later.search);
        }
        if !later.hosts.is_empty() {
            self.hosts = later.hosts;
        }
    }

    /// The files in `folder`. One that has changed since a workload `began` counts as empty.
    pub(super) fn in_folder(folder: &Path, began: Option<Moment>) -> Self {
        let [resolv_conf, listed] = ["resolv.conf", "hosts"].map(|name| {
            let (path, text) = (folder.join(name), read(&folder.join(name)));
            if began.is_none_or(|began| is_older(&path, began)) { text } else { String::new() }
        });
        Self {
            resolvers: resolvers(&resolv_conf),
            search: search(&resolv_conf),
            hosts: hosts(&listed),
        }
    }

    pub(super) fn from_resolv_conf(file: &Path) -> Self {
        let text = read(file);
        Self { resolvers: resolvers(&text), search: search(&text), hosts: Vec::new() }
    }
}

/// The first search domains, as lookups spell them.
pub(super) fn search_domains<'a>(domains: impl Iterator<Item = &'a str>) -> Vec<String> {
    let domains = domains.map(|domain| domain.trim_matches('.').to_ascii_lowercase());
    domains.filter(|domain| (1..=253).contains(&domain.len())).take(MAX_SEARCH_DOMAINS).collect()
}

/// Whether a file last changed before `time`. Its stamp is from a coarse clock, which may be a step behind.
fn is_older(path: &Path, time: Moment) -> bool {
    let step = Duration::try_from(clock_getres(ClockId::RealtimeCoarse)).unwrap_or_default();
    let then = SystemTime::now() - kernel::now().since(time) - step;
    path.metadata().is_ok_and(|about| {
        let changed = Duration::new(about.ctime().max(0) as u64, about.ctime_nsec() as u32);
        SystemTime::UNIX_EPOCH + changed < then
    })
}

/// A file's first whole lines, or nothing. A pipe in its place does not block.
fn read(path: &Path) -> String {
    let mut bytes = Vec::new();
    let file = std::fs::File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path);
    if let Some(file) = file.ok().filter(|file| file.metadata().is_ok_and(|about| about.is_file()))
        && file
            .take(MAX_BYTES)
            .read_to_end(&mut bytes)
            .is_ok_and(|length| length as u64 == MAX_BYTES)
    {
        bytes.truncate(memchr::memrchr(b'\n', &bytes).unwrap_or(0));
    }
    String::from_utf8_lossy(&bytes).into()
}

fn lines(text: &str) -> impl Iterator<Item = std::str::SplitAsciiWhitespace<'_>> {
    text.lines()
        .map(|line| line.split(['#', ';']).next().unwrap_or_default().split_ascii_whitespace())
}

/// An address, without any brackets or `%zone`.
pub(super) fn address(text: &str) -> Option<IpAddr> {
    Some(text.trim_matches(['[', ']']).split('%').next()?.parse::<IpAddr>().ok()?.to_canonical())
}

fn resolvers(text: &str) -> Vec<IpAddr> {
    let named = lines(text).filter_map(|mut words| {
        words.next().filter(|&key| key == "nameserver")?;
        address(words.next()?)
    });
    named.take(MAX_RESOLVERS).collect()
}

/// Of the `search` and `domain` lines, the last counts.
fn search(text: &str) -> Vec<String> {
    let lists = lines(text).filter_map(|mut words| {
        words.next().filter(|&key| key == "search" || key == "domain").map(|_| words)
    });
    search_domains(lists.last().into_iter().flatten())
}

fn hosts(text: &str) -> Vec<(String, IpAddr)> {
    let entries = lines(text).filter_map(|mut words| {
        let address = address(words.next()?)?;
        Some(words.map(move |name| (name.to_ascii_lowercase(), address)))
    });
    entries.flatten().take(MAX_HOSTS).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn comments_zones_and_broken_lines_are_passed_over() {
        let text = "# nameserver 192.0.2.9\r\nnameserver\t192.0.2.1 # first\r\nnameserver fe80::1%eth0\nnameserver x\n";
        assert_eq!(resolvers(text), ["192.0.2.1", "fe80::1"].map(|text| address(text).unwrap()));
        assert_eq!(
            search("domain old\r\nsearch A.test. . b.test # c.test\r\n"),
            ["a.test", "b.test"]
        );
        let db = address("192.0.2.7").unwrap();
        assert_eq!(
            hosts("192.0.2.7 DB db.test #old\nnonsense a\n"),
            [("db".into(), db), ("db.test".into(), db)]
        );
    }

    #[test]
    fn a_huge_file_or_a_pipe_costs_little() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("hosts"), "192.0.2.7 name\n".repeat(100_000)).unwrap();
        rustix::fs::mkfifoat(rustix::fs::CWD, folder.path().join("resolv.conf"), 0o600.into())
            .unwrap();
        let names = NameFiles::in_folder(folder.path(), None);
        assert_eq!((names.resolvers.len(), names.hosts.len()), (0, MAX_HOSTS));
    }
}
