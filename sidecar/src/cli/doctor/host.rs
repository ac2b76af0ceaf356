//! The kernel, the cgroups, and what this process may do.

use std::path::Path;

use rustix::thread::CapabilitySet;

use super::Check;
use crate::api::Status;
use crate::kernel::{self, Pins};
use crate::sandbox::Hierarchy;

pub fn kernel() -> Check {
    let release = rustix::system::uname().release().to_string_lossy().into_owned();
    match kernel::check_host() {
        Ok(()) => Check::ok("kernel", format!("Linux {release}, with BTF")),
        Err(error) => Check::failed("kernel", error),
    }
}

pub fn cgroups() -> (Check, Option<Hierarchy>) {
    match Hierarchy::find() {
        Ok(hierarchy) => {
            let kind = if hierarchy.is_hybrid() { "hybrid, with v2" } else { "v2" };
            let detail = format!("{kind} at {}", hierarchy.mount_point().display());
            (Check::ok("cgroups", detail), Some(hierarchy))
        }
        Err(error) => (Check::failed("cgroups", error), None),
    }
}

/// Checks the capabilities that the probes can load without, but that the daemon needs for other users' sandboxes.
pub fn capabilities() -> Check {
    let wanted = [
        (
            CapabilitySet::SYS_PTRACE,
            "CAP_SYS_PTRACE",
            "other users' processes cannot be looked into",
        ),
        (
            CapabilitySet::DAC_READ_SEARCH | CapabilitySet::DAC_OVERRIDE,
            "CAP_DAC_READ_SEARCH",
            "their disk I/O cannot be read",
        ),
    ];
    let held =
        rustix::thread::capabilities(None).map_or(CapabilitySet::empty(), |sets| sets.effective);
    let lacking = wanted.iter().filter(|(any, ..)| !held.intersects(*any));
    let lacking: Vec<String> =
        lacking.map(|(_, name, loss)| format!("without {name}, {loss}")).collect();
    if lacking.is_empty() {
        return Check::ok("capabilities", "this process has all that the daemon needs");
    }
    let fix = "run it as root, or grant what is named (in a container: --cap-add)";
    Check::failed("capabilities", format!("{}; {fix}", lacking.join(", and ")))
}

/// Asks the running daemon where its pins are, or else makes a folder for pins and removes it.
pub fn pins(running: Option<&Status>) -> Check {
    const NAME: &str = "pins";
    const FIX: &str = "run `mount -t bpf bpf /sys/fs/bpf` on the host (in a container, add `-v /sys/fs/bpf:/sys/fs/bpf`)";
    let place = match running {
        Some(status) => status.pins.clone().ok_or("it has no BPF filesystem".into()),
        None => try_pins(),
    };
    let place = place.map(|place| place.parent().unwrap_or(&place).to_owned());
    match place {
        Err(why) => Check::note(NAME, format!("denials end with the daemon, since {why}; {FIX}")),
        Ok(place) if !place.starts_with("/sys/fs/bpf") && Path::new("/.dockerenv").exists() => {
            Check::note(
                NAME,
                format!(
                    "denials end with this container, which has the only mount of the pins; {FIX}"
                ),
            )
        }
        Ok(place) => Check::ok(
            NAME,
            format!("denials outlive a crash, with the probes pinned in {}", place.display()),
        ),
    }
}

fn try_pins() -> Result<std::path::PathBuf, String> {
    let run = Path::new("/run/sidecar");
    let (was_there, name) = (run.exists(), format!("/sidecar-doctor-{:016x}", fastrand::u64(..)));
    let tried = Pins::open(Path::new(&name)).map_err(|error| error.to_string()).flatten();
    let tried = tried.and_then(|pins| {
        let path = pins.path().to_owned();
        pins.remove().map(|()| path).map_err(|error| format!("they cannot be removed: {error}"))
    });
    if !was_there {
        let _ = std::fs::remove_dir(run);
    }
    tried
}
