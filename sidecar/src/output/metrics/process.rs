//! What the daemon itself costs.

use rustix::process::{Resource, getrlimit};
use rustix::time::{ClockId, clock_gettime};

use super::catalog::{PROCESS_CPU, PROCESS_FILES, PROCESS_MAX_FILES, PROCESS_MEMORY};
use super::page::Page;

pub fn put(page: &mut Page) {
    let cpu = clock_gettime(ClockId::ProcessCPUTime);
    page.put(&PROCESS_CPU, &[], cpu.tv_sec as f64 + cpu.tv_nsec as f64 / 1e9);
    page.put_known(&PROCESS_MEMORY, &[], resident_bytes());
    let files = std::fs::read_dir("/proc/self/fd").map(|files| files.count() as f64);
    page.put_known(&PROCESS_FILES, &[], files.ok());
    let most = getrlimit(Resource::Nofile).current;
    page.put_known(&PROCESS_MAX_FILES, &[], most.map(|most| most as f64));
}

fn resident_bytes() -> Option<f64> {
    let sizes = std::fs::read_to_string("/proc/self/statm").ok()?;
    let pages: f64 = sizes.split(' ').nth(1)?.parse().ok()?;
    Some(pages * rustix::param::page_size() as f64)
}
