//! Pods under gVisor. Their containers all run inside one set of host processes, so each pod is one sandbox.

use std::collections::{BTreeMap, HashMap, HashSet};

use sidecar_core::model::{Description, RunState};

use super::messages::{CONTAINER_RUNNING, Container};
use crate::engine::{Details, EngineEvent, Wanted};

#[derive(Default)]
pub struct WholePods {
    /// By container id: the pod, described under that container's name and image.
    views: HashMap<String, (Description, Details)>,
    /// By pod id: the description and state that were last sent.
    told: HashMap<String, (Description, RunState)>,
}

impl WholePods {
    pub fn add(&mut self, container: &str, view: (Description, Details)) {
        self.views.insert(container.into(), view);
    }

    pub fn holds(&self, container: &str) -> bool {
        self.views.contains_key(container)
    }

    pub fn has_told_of(&self, id: &str) -> bool {
        self.told.contains_key(id)
    }

    /// Returns events for what has changed, given every container that exists now.
    pub fn news(&mut self, listing: &[Container], wanted: &Wanted) -> Vec<EngineEvent> {
        let present: HashSet<&String> = listing.iter().map(|listed| &listed.id).collect();
        self.views.retain(|id, _| present.contains(id));
        let mut pods = BTreeMap::<_, Vec<_>>::new();
        for listed in listing {
            if let Some(view) = self.views.get(&listed.id) {
                let uid = view.0.pod.as_ref().map(|pod| &pod.uid);
                pods.entry(uid).or_default().push((listed, view));
            }
        }

        let (mut news, mut before) = (Vec::new(), std::mem::take(&mut self.told));
        for mut members in pods.into_values() {
            // When a pod's gVisor dies, the kubelet starts a new one in the same cgroup.
            members.sort_by_key(|(listed, _)| listed.created_at);
            let id = members.last().map(|(_, view)| view.0.id.clone()).unwrap_or_default();
            members.retain(|(_, view)| view.0.id == id);
            let runs = |listed: &Container| listed.state == CONTAINER_RUNNING;
            // A profile that matches any container of a pod matches the pod.
            let chosen = members
                .iter()
                .min_by_key(|(listed, (it, _))| (!wanted(it), !runs(listed), &it.name));
            let Some((_, (description, details))) = chosen else { continue };
            let is_running = members.iter().any(|(listed, _)| runs(listed));
            let state = if is_running { RunState::Running } else { RunState::Stopped };
            let (last, last_state) = before.remove(&id).unzip();
            if last.as_ref() != Some(description) {
                news.push(EngineEvent::Introduced(description.clone(), Box::new(details.clone())));
            }
            if last_state.unwrap_or(RunState::Stopped) != state {
                news.push(EngineEvent::State { id: id.clone(), state });
            }
            self.told.insert(id, (description.clone(), state));
        }
        news.extend(before.into_keys().map(|id| EngineEvent::Removed { id }));
        news
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use sidecar_core::model::Pod;

    use super::*;

    /// The news of each listing of `(container, its gVisor, whether it runs)`, when only `main` is wanted.
    fn news(listings: &[&[(&str, &str, bool)]]) -> Vec<String> {
        let (mut pods, wanted) =
            (WholePods::default(), Arc::new(|it: &Description| it.name == "main"));
        let mut tell = |listing: &&[(&str, &str, bool)]| {
            let listed = listing.iter().zip(0..).map(|(&(name, id, runs), created_at)| {
                let (pod, container) = (Some(Pod::default()), format!("{name} in {id}"));
                let view =
                    Description { id: id.into(), name: name.into(), pod, ..Description::default() };
                pods.add(&container, (view, Details::default()));
                Container { id: container, state: runs.into(), created_at, ..Container::default() }
            });
            let listed: Vec<_> = listed.collect();
            let words =
                pods.news(&listed, &(wanted.clone() as Wanted)).into_iter().map(
                    |event| match event {
                        EngineEvent::Introduced(it, _) => format!("{} is {}", it.id, it.name),
                        EngineEvent::State { id, state } => format!("{id} {state}"),
                        EngineEvent::Removed { id } => format!("{id} removed"),
                        other => panic!("{other:?}"),
                    },
                );
            words.collect::<Vec<_>>().join(", ")
        };
        listings.iter().map(&mut tell).collect()
    }

    #[test]
    fn a_pod_goes_by_its_wanted_container_and_by_its_newest_gvisor() {
        let told = news(&[
            &[("init", "a", true)],
            &[("init", "a", false), ("main", "a", true), ("helper", "a", true)],
            &[("init", "a", false), ("main", "a", false), ("helper", "a", true)],
            &[("main", "a", false), ("helper", "a", false), ("main", "b", true)],
            &[],
        ]);
        assert_eq!(
            told,
            [
                "a is init, a running",
                "a is main",
                "",
                "b is main, b running, a removed",
                "b removed"
            ]
        );
    }
}
