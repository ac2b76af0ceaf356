//! What the profiles that have a gateway need: their secrets, and more capabilities.

use std::path::Path;

use rustix::thread::CapabilitySet;
use sidecar_core::config::{Config, SecretSource};

use super::Check;
use crate::api::control;
use crate::http::secret;

const NAME: &str = "gateway";
const NEEDED: [(CapabilitySet, &str); 3] = [
    (CapabilitySet::SYS_ADMIN, "CAP_SYS_ADMIN"),
    (CapabilitySet::SETUID, "CAP_SETUID"),
    (CapabilitySet::SETGID, "CAP_SETGID"),
];

pub fn checks(state_dir: &Path, config: &Config) -> Vec<Check> {
    if config.profiles.iter().all(|profile| profile.gateway.is_none()) {
        return Vec::new();
    }
    let daemon = control::daemon_pid(state_dir);
    let held = config.profiles.iter().flat_map(|profile| &profile.secrets);
    let secrets = held.filter_map(|held| {
        let said = |error| format!("the secret {}: {error}", held.placeholder);
        match (&held.source, secret::read(&held.source).map_err(said)) {
            (SecretSource::File(_), Err(why)) => Some(Check::failed("secret", why)),
            (SecretSource::File(path), Ok(_)) => {
                Some(Check::ok("secret", format!("{} can be read", path.display())))
            }
            // The daemon's environment is not this process's, and a running daemon reports what it lacks.
            (SecretSource::Variable(_), read) => {
                read.err().filter(|_| daemon.is_none()).map(|why| Check::note("secret", why))
            }
        }
    });
    let who = if daemon.is_some() { "the daemon" } else { "this process" };
    let capabilities = match rustix::thread::capabilities(daemon) {
        Ok(sets) => capabilities(who, sets.effective),
        Err(error) => Check::note(NAME, format!("cannot read the capabilities of {who}: {error}")),
    };
    [capabilities].into_iter().chain(secrets).collect()
}

fn capabilities(who: &str, held: CapabilitySet) -> Check {
    let lacking = NEEDED.iter().filter(|(needed, _)| !held.contains(*needed));
    let lacking: Vec<_> = lacking.map(|(_, name)| *name).collect();
    if lacking.is_empty() {
        return Check::ok(NAME, format!("{who} has the capabilities that the gateway needs"));
    }
    let fix = "grant what is named (in a unit: CapabilityBoundingSet, in a container: --cap-add)";
    Check::failed(
        NAME,
        format!("{who} lacks {}, which the gateway needs; {fix}", lacking.join(", ")),
    )
}
