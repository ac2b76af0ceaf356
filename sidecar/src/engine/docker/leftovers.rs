//! Labels throw-away containers with the process that created them, and removes them once that process is dead.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use bollard::query_parameters::{ListContainersOptions, RemoveContainerOptions};

use super::client::Client;
use super::describe;
use crate::engine::{Error, within};
use crate::sandbox::ProcessStat;

/// The label's value is `1:BOOT:PID_NAMESPACE:PID:START_TIME`, where 1 is the format's version.
pub const LABEL: &str = "sidecar.run";
const NAME_PREFIX: &str = "sidecar-run-";
/// An engine takes up to 12 s to kill.
const TIME_TO_REMOVE: Duration = Duration::from_secs(20);

pub fn new_name() -> String {
    format!("{NAME_PREFIX}{:08x}", fastrand::u32(..))
}

pub fn this_process() -> String {
    let pid = std::process::id().to_string();
    format!("1:{}:{}:{pid}:{}", boot(), pid_namespace(), start_time(&pid).unwrap_or_default())
}

fn boot() -> String {
    std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default().trim().into()
}

fn pid_namespace() -> String {
    std::fs::metadata("/proc/self/ns/pid").map_or(0, |namespace| namespace.ino()).to_string()
}

/// `None` once the process has ended, reaped or not.
fn start_time(pid: &str) -> Option<String> {
    let stat = ProcessStat::read(pid.parse().ok()?).filter(|stat| !stat.has_ended)?;
    Some(stat.started.to_string())
}

/// False where we cannot tell: for a mark of another version, or from another pid namespace.
fn maker_is_dead(mark: &str) -> bool {
    let ["1", its_boot, namespace, pid, started] = mark.split(':').collect::<Vec<_>>()[..] else {
        return false;
    };
    its_boot != boot()
        || namespace == pid_namespace() && start_time(pid).as_deref() != Some(started)
}

pub async fn sweep(client: &Client) {
    let filters = Some(HashMap::from([("label".into(), vec![LABEL.into()])]));
    let marked = client.api.list_containers(Some(ListContainersOptions {
        all: true,
        filters,
        ..Default::default()
    }));
    let marked = marked.await.unwrap_or_default();
    // Containers of an image that was committed from a throw-away container inherit the label, but not the name.
    let left = marked.iter().filter_map(describe::from_listing).filter(|(container, _)| {
        container.name.starts_with(NAME_PREFIX)
            && container.labels.get(LABEL).is_some_and(|mark| maker_is_dead(mark))
    });
    let removals = left.map(|(container, _)| async move {
        if let Err(error) = remove(client, &container.id).await {
            tracing::warn!("cannot remove {}, which an earlier run left: {error}", container.name);
        }
    });
    futures_util::future::join_all(removals).await;
}

pub async fn remove(client: &Client, id: &str) -> Result<(), Error> {
    let whole = RemoveContainerOptions { force: true, v: true, link: false };
    let removal = async {
        loop {
            match client.answer(client.api.remove_container(id, Some(whole.clone()))).await {
                Ok(()) | Err(Error::Refused { status: 404, .. }) => return Ok(()),
                // Someone else's removal is under way.
                Err(Error::Refused { status: 409, .. }) => {
                    tokio::time::sleep(Duration::from_millis(100)).await
                }
                Err(error) => return Err(error),
            }
        }
    };
    within(TIME_TO_REMOVE, removal).await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_maker_that_is_surely_dead_counts_as_dead() {
        assert!(!maker_is_dead(&this_process()));
        assert!(maker_is_dead(&format!("{}0", this_process())), "its pid has been reused");
        assert!(
            maker_is_dead("1:0f3c7c1e-6d0a-4b0e-9a55-0c6f1d2b7a11:4026531836:812:90210"),
            "an earlier boot"
        );
        assert!(!maker_is_dead(&format!("1:{}:7:4194305:1", boot())), "another pid namespace");
        assert!(!maker_is_dead("2:a:b:c:d") && !maker_is_dead("yes"));
    }
}
