//! What tests and benchmarks ask of the kernel's BPF subsystem themselves.

#![allow(unsafe_code, reason = "the bpf syscall has no safe wrapper in std")]

use std::collections::BTreeMap;
use std::ffi::CString;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::{fs, io};

const MAP_GET_NEXT_KEY: i32 = 4;
const PROG_LOAD: i32 = 5;
const OBJ_GET: i32 = 7;
const PROG_GET_FD_BY_ID: i32 = 13;
const MAP_GET_FD_BY_ID: i32 = 14;
const OBJ_GET_INFO_BY_FD: i32 = 15;
const RAW_TRACEPOINT_OPEN: i32 = 17;
const LINK_CREATE: i32 = 28;
const ENABLE_STATS: i32 = 32;
const PROG_TYPE_RAW_TRACEPOINT: u64 = 17;
const PROG_TYPE_CGROUP_SOCK_ADDR: u64 = 18;

/// Runs a command that gives a descriptor. Any address in `words` must be valid for the kernel to read.
fn bpf(command: i32, words: &[u64]) -> io::Result<OwnedFd> {
    // SAFETY: the kernel reads `words`, and checks the addresses in it. These commands write to none.
    match unsafe { libc::syscall(libc::SYS_bpf, command, words.as_ptr(), size_of_val(words)) } {
        -1 => Err(io::Error::last_os_error()),
        // SAFETY: the descriptor is new, and nothing else owns it.
        descriptor => Ok(unsafe { OwnedFd::from_raw_fd(descriptor as i32) }),
    }
}

/// Attaches a program that does nothing to `sys_exit`, for as long as the result lives.
pub fn empty_hook() -> io::Result<OwnedFd> {
    // `r0 = 0; exit`
    let (code, licence, hook) = ([0xb7_u64, 0x95], c"GPL", c"sys_exit");
    let head = PROG_TYPE_RAW_TRACEPOINT | (code.len() as u64) << 32;
    let program = bpf(PROG_LOAD, &[head, code.as_ptr() as u64, licence.as_ptr() as u64])?;
    bpf(RAW_TRACEPOINT_OPEN, &[hook.as_ptr() as u64, program.as_raw_fd() as u64])
}

/// Stands in for Cilium's load balancer, for as long as the result lives: in the test's own cgroup at `folder`,
/// `connect` and `sendmsg` put `backend` in the place of `service`, and `recvmsg` and `getpeername` undo that.
#[track_caller]
pub fn balance(folder: &Path, service: &str, backend: &str) -> Vec<OwnedFd> {
    assert_ne!(folder, crate::cgroup_root());
    let [service, backend] =
        [service, backend].map(|text| text.parse::<SocketAddr>().expect("an address and a port"));
    let cgroup = fs::File::open(folder).expect("opening the cgroup");
    // The attach types for IPv4. Each is followed by that for IPv6.
    let hooks = [10, 14].map(|hook| (hook, service, backend));
    let hooks = hooks.into_iter().chain([19, 29].map(|hook| (hook, backend, service)));
    let attach = |(hook, from, to)| {
        let (hook, code) = (hook + u64::from(service.is_ipv6()), rewriter(from, to));
        let head = PROG_TYPE_CGROUP_SOCK_ADDR | (code.len() as u64) << 32;
        let (code, licence) = (code.as_ptr() as u64, c"GPL".as_ptr() as u64);
        let program = bpf(PROG_LOAD, &[head, code, licence, 0, 0, 0, 0, 0, hook << 32])?;
        bpf(LINK_CREATE, &[program.as_raw_fd() as u64 | (cgroup.as_raw_fd() as u64) << 32, hook])
    };
    hooks.map(attach).collect::<io::Result<_>>().expect("attaching the load balancer")
}

/// A program that replaces `from` with `to` in its `bpf_sock_addr`, and allows the call.
fn rewriter(from: SocketAddr, to: SocketAddr) -> Vec<u64> {
    // The offset and the value of each word of the address, and of the port.
    let fields = |endpoint: SocketAddr| {
        let (start, bytes) = match endpoint.ip() {
            IpAddr::V4(address) => (4, address.octets().to_vec()),
            IpAddr::V6(address) => (8, address.octets().to_vec()),
        };
        let words = bytes.as_chunks().0.iter().map(|&word| u32::from_ne_bytes(word));
        let port = (24, endpoint.port().to_be().into());
        (start..).step_by(4).zip(words).chain([port]).collect::<Vec<(usize, u32)>>()
    };
    let instruction = |code: u64, registers: u64, offset: usize, value: u32| {
        code | registers << 8 | (offset as u64) << 16 | u64::from(value) << 32
    };
    let (end, mut code) = (4 * fields(from).len(), Vec::new());
    for (offset, value) in fields(from) {
        // `r2 = *(u32 *)(r1 + offset); if w2 != value goto end`
        code.push(instruction(0x61, 0x12, offset, 0));
        code.push(instruction(0x56, 0x02, end - code.len() - 1, value));
    }
    for (offset, value) in fields(to) {
        // `w2 = value; *(u32 *)(r1 + offset) = r2`
        code.extend([instruction(0xb4, 0x02, 0, value), instruction(0x63, 0x21, offset, 0)]);
    }
    // `r0 = 1; exit`
    code.extend([instruction(0xb7, 0, 0, 1), 0x95]);
    code
}

/// Has the kernel time its programs, for as long as the result lives.
pub fn keep_statistics() -> io::Result<OwnedFd> {
    bpf(ENABLE_STATS, &[0])
}

/// Whether the program `id` is loaded.
pub fn is_loaded(id: u64) -> bool {
    bpf(PROG_GET_FD_BY_ID, &[id]).is_ok()
}

/// For each program (`prog_id`) or map (`map_id`) that the process `pid` has open: its id, and the bytes that it takes.
pub fn held_by(pid: u32, kind: &str) -> BTreeMap<u64, u64> {
    let descriptors = fs::read_dir(format!("/proc/{pid}/fdinfo")).expect("the process runs");
    let about = descriptors.flatten().flat_map(|entry| fs::read_to_string(entry.path()));
    let held = about.filter_map(|text| {
        let number = |key| {
            text.lines()
                .find_map(|line| line.strip_prefix(key)?.strip_prefix(':')?.trim().parse().ok())
        };
        number(kind).zip(number("memlock"))
    });
    held.collect()
}

/// The bytes taken by all the maps that the programs of the process `pid` use.
pub fn maps_of(pid: u32) -> u64 {
    let mut ids = std::collections::BTreeSet::new();
    for program in held_by(pid, "prog_id").into_keys().flat_map(|id| bpf(PROG_GET_FD_BY_ID, &[id]))
    {
        // The start of `bpf_prog_info`, as far as `nr_map_ids` and `map_ids`.
        let (mut maps, mut info) = ([0_u32; 64], [0_u64; 8]);
        (info[6], info[7]) = ((maps.len() as u64) << 32, maps.as_mut_ptr() as u64);
        let head = program.as_raw_fd() as u64 | (size_of_val(&info) as u64) << 32;
        let mut words = [head, info.as_mut_ptr() as u64];
        // SAFETY: the kernel writes to `words`, `info` and `maps`, within the sizes that it is told.
        unsafe { libc::syscall(libc::SYS_bpf, OBJ_GET_INFO_BY_FD, words.as_mut_ptr(), 16) };
        ids.extend(maps.into_iter().filter(|&id| id != 0).map(u64::from));
    }
    let _open: Vec<OwnedFd> = ids.iter().flat_map(|&id| bpf(MAP_GET_FD_BY_ID, &[id])).collect();
    held_by(std::process::id(), "map_id").values().sum()
}

/// How many entries the map that is pinned at `path` has, if it is a hash map.
pub fn entries(path: &Path) -> io::Result<Option<u64>> {
    let path = CString::new(path.as_os_str().as_bytes())?;
    let map = bpf(OBJ_GET, &[path.as_ptr() as u64, 0])?;
    let about = fs::read_to_string(format!("/proc/self/fdinfo/{}", map.as_raw_fd()))?;
    let number = |key| about.lines().find_map(|line| line.strip_prefix(key)?.trim().parse().ok());
    // The plain kind, and the one that drops its least used entry.
    let (Some(1 | 9), Some(size)) = (number("map_type:"), number("key_size:")) else {
        return Ok(None);
    };
    // A walk starts over when its key is removed meanwhile, so keys can come twice.
    let (mut key, mut keys) = (vec![0_u8; size], std::collections::BTreeSet::new());
    loop {
        let next = key.as_mut_ptr() as u64;
        let words = [map.as_raw_fd() as u64, if keys.is_empty() { 0 } else { next }, next];
        // SAFETY: the kernel reads `words`, and reads and writes `key`, which has the size of the map's keys.
        if unsafe { libc::syscall(libc::SYS_bpf, MAP_GET_NEXT_KEY, words.as_ptr(), 24) } != 0 {
            let end = io::Error::last_os_error();
            let is_whole = end.kind() == io::ErrorKind::NotFound;
            return if is_whole { Ok(Some(keys.len() as u64)) } else { Err(end) };
        }
        keys.insert(key.clone());
    }
}
