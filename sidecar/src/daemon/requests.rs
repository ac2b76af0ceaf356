//! Answers control requests.

use sidecar_core::breaker::Order;
use sidecar_core::model::{Action, CgroupId};
use sidecar_core::pipeline::ResumeOptions;

use super::Daemon;
use crate::api::control::{Call, Reply, Request};
use crate::kernel;
use crate::sandbox;

/// A sandbox that a request can name.
struct Candidate {
    id: String,
    name: String,
    /// `None` for a sandbox that is contained, but not watched.
    cgroup: Option<CgroupId>,
}

impl Daemon {
    pub(super) fn answer(&mut self, Call { request, by, pid, reply }: Call) {
        let path = pid.and_then(sandbox::cgroup_of);
        let inside = path.is_some_and(|path| self.index.around(&path).next().is_some());
        let answer = match request {
            _ if inside => {
                Reply::Refused("a sandbox may not control the daemon that watches it".into())
            }
            Request::Status => Reply::Status(Box::new(self.status())),
            Request::Health => Reply::Health(self.problems()),
            Request::Unload if self.health.listen.is_none() => {
                Reply::Refused("a run is using the state folder; its probes go when it ends".into())
            }
            Request::Unload => {
                self.is_asked_to_unload = true;
                Reply::Stopping
            }
            Request::Reload => return self.begin_reload(by, Some(reply)),
            Request::Act { action, sandbox, reason, options } => match self.named(&sandbox) {
                Err(why) => Reply::Invalid(why),
                Ok(Candidate { cgroup: None, id, name })
                    if action == Action::Pause
                        || action == Action::Kill && !self.can_kill_dormant(&id) =>
                {
                    Reply::Refused(format!("{name} is not running under watch"))
                }
                Ok(found) => {
                    self.last_request += 1;
                    self.replies.insert(self.last_request, reply);
                    let order = Order {
                        action,
                        by,
                        reason,
                        alert: None,
                        since: kernel::now(),
                        request: Some(self.last_request),
                    };
                    // A dry run leaves the last daemon's breakers dormant.
                    let is_dormant = action == Action::Resume
                        && self.pipeline.dormant().iter().any(|one| one.sandbox.id == found.id);
                    return match found.cgroup.filter(|_| !is_dormant) {
                        Some(cgroup) => self.order(cgroup, order, options),
                        None => self.free_dormant(found.id, order),
                    };
                }
            },
        };
        let _ = reply.send(answer);
    }

    /// Has the breaker of the sandbox in `cgroup` carry out `order`.
    pub fn order(&mut self, cgroup: CgroupId, order: Order, options: ResumeOptions) {
        // What the sandbox did before its pause must be evaluated before the resume, or it would trip again for it.
        if order.action == Action::Resume {
            self.catch_up();
            self.take_traces(None);
            self.sample(cgroup, kernel::now());
        }
        self.pipeline.ask(cgroup, order, options);
        self.apply_effects();
    }

    /// The one sandbox that has `text` as its name, or else as the start of its id.
    fn named(&mut self, text: &str) -> Result<Candidate, String> {
        self.catch_up();
        let running = self.watched.iter().filter(|(_, watched)| watched.removed.is_none());
        let running = running.map(|(&cgroup, watched)| {
            (&watched.description.id, &watched.description.name, Some(cgroup))
        });
        let dormant = self
            .pipeline
            .idle_dormant()
            .map(|contained| (&contained.sandbox.id, &contained.sandbox.name, None));
        let all = running.chain(dormant).map(|(id, name, cgroup)| Candidate {
            id: id.clone(),
            name: name.clone(),
            cgroup,
        });
        let (named, others): (Vec<_>, Vec<_>) =
            all.partition(|candidate| candidate.name == text.trim_start_matches('/'));
        let near = others
            .iter()
            .map(|other| (strsim::damerau_levenshtein(&other.name, text), other.name.clone()))
            .min();
        let mut found = named;
        if found.is_empty() && !text.is_empty() {
            found.extend(others.into_iter().filter(|candidate| candidate.id.starts_with(text)));
        }
        match (found.len(), near) {
            (1, _) => Ok(found.remove(0)),
            (0, Some((..=2, name))) => {
                Err(format!("no watched sandbox is called {text:?}; did you mean {name:?}?"))
            }
            (0, _) => Err(format!(
                "no watched sandbox has the name or id {text:?}; `sidecar status` lists them"
            )),
            (count, _) => {
                let some: Vec<String> = found
                    .iter()
                    .take(5)
                    .map(|one| format!("{} ({:.12})", one.name, one.id))
                    .collect();
                Err(format!(
                    "{text:?} fits {count} sandboxes, such as {}; give more of an id",
                    some.join(", ")
                ))
            }
        }
    }
}
