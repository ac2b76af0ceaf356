//! Answers control requests.

use sidecar_core::breaker::Order;
use sidecar_core::model::{Action, Body, CgroupId, RunState};
use sidecar_core::pipeline::{CommandChoice, ResumeOptions};

use super::health::Health;
use super::reload::Reloads;
use super::snapshots;
use crate::api::control::{Call, Reply, Request};
use crate::enforce::Paused;
use crate::enrol::Enrolment;
use crate::watcher::Watcher;
use crate::{kernel, sandbox};

/// A sandbox that a request can name.
struct Candidate {
    id: String,
    name: String,
    /// `None` for a sandbox that is contained, but not watched.
    cgroup: Option<CgroupId>,
}

/// Answers `call`, now or when its work is done. Returns whether the daemon is to stop for `sidecar unload`.
pub fn answer(
    Call { request, by, pid, reply }: Call,
    watcher: &mut Watcher,
    enrolment: &mut Enrolment,
    health: &Health,
    reloads: &mut Reloads,
) -> bool {
    watcher.outputs.publish_health();
    let path = pid.and_then(sandbox::cgroup_of);
    let is_inside = path.is_some_and(|path| watcher.registry.around(&path).next().is_some());
    let answer = match request {
        _ if is_inside => {
            Reply::Refused("a sandbox may not control the daemon that watches it".into())
        }
        Request::Status => Reply::Status(Box::new(health.status(watcher, enrolment))),
        Request::Health => Reply::Health(health.problems(watcher, enrolment)),
        Request::Unload if health.is_service() => Reply::Stopping,
        Request::Unload => {
            Reply::Refused("a run is using the state folder; its probes go when it ends".into())
        }
        Request::Reload => {
            reloads.begin(by, Some(reply));
            return false;
        }
        Request::Snapshot(sandbox) => {
            enrolment.catch_up(watcher);
            match named(watcher, &sandbox) {
                Err(why) => Reply::Invalid(why),
                Ok(Candidate { name, cgroup: None, .. }) => {
                    Reply::Refused(format!("{name} is not running under watch"))
                }
                Ok(Candidate { cgroup: Some(cgroup), .. }) => {
                    snapshots::take(watcher, cgroup, by, reply);
                    return false;
                }
            }
        }
        Request::Writers => {
            enrolment.catch_up(watcher);
            snapshots::answer_once_logged(watcher, reply);
            return false;
        }
        Request::Undo { sandbox, record, paused } => {
            watcher.undos.set(pid.unwrap_or(0), paused);
            watcher.outputs.log(kernel::now(), Some(sandbox.into()), Body::Undo(record));
            Reply::Noted
        }
        Request::Act { action, sandbox, reason, options } => {
            enrolment.catch_up(watcher);
            match named(watcher, &sandbox) {
                Err(why) => Reply::Invalid(why),
                Ok(found) if !can_act(watcher, &found, action) => {
                    Reply::Refused(format!("{} is not running under watch", found.name))
                }
                Ok(found) if action == Action::Resume && watcher.undos.need(&found.id) => {
                    let name = found.name;
                    Reply::Refused(format!(
                        "an undo is putting files back that {name} can write to; resume it afterwards"
                    ))
                }
                Ok(found)
                    if action == Action::Resume
                        && would_destroy_unwatched(watcher, &found, options) =>
                {
                    Reply::Refused(format!(
                        "{0} was paused while a command was deleting or overwriting files, and that command cannot be \
                         ended by itself, as the sandbox is not under guard; let it finish with \
                         `sidecar resume {0} --continue`, or kill the sandbox",
                        found.name
                    ))
                }
                Ok(Candidate { id, cgroup, .. }) => {
                    let (since, request) = (kernel::now(), Some(watcher.replies.add(reply)));
                    let asked = Order { action, by, reason, alert: None, since, request };
                    // A dry run leaves the last daemon's breakers dormant.
                    let is_dormant = action == Action::Resume && watcher.dormant(&id).is_some();
                    match cgroup.filter(|_| !is_dormant) {
                        Some(cgroup) => order(watcher, enrolment, cgroup, asked, options),
                        None => watcher.free_dormant(id, asked),
                    }
                    return false;
                }
            }
        }
    };
    let stops = matches!(answer, Reply::Stopping);
    let _ = reply.send(answer);
    stops
}

/// Has the breaker of the sandbox in `cgroup` carry out `order`.
pub fn order(
    watcher: &mut Watcher,
    enrolment: &mut Enrolment,
    cgroup: CgroupId,
    order: Order,
    options: ResumeOptions,
) {
    // What the sandbox did before its pause must be evaluated before the resume, or it would trip again for it.
    if order.action == Action::Resume {
        enrolment.catch_up(watcher);
        enrolment.read_sources(watcher);
        watcher.sample(cgroup, kernel::now());
    }
    watcher.pipeline.ask(cgroup, order, options);
    watcher.apply_effects();
}

/// Whether a resume would let a destructive command go on in a dormant sandbox, though nobody has asked for that.
fn would_destroy_unwatched(watcher: &Watcher, sandbox: &Candidate, options: ResumeOptions) -> bool {
    watcher.dormant(&sandbox.id).is_some_and(|dormant| {
        options.command != Some(CommandChoice::Continue)
            && dormant.trip.command.as_ref().is_some_and(|command| command.destructive)
            && Paused::from(dormant).look(&watcher.hierarchy) != RunState::Stopped
    })
}

/// A sandbox that is not watched can be resumed, and killed if it still has processes.
fn can_act(watcher: &Watcher, sandbox: &Candidate, action: Action) -> bool {
    let has_processes = |one| Paused::from(one).look(&watcher.hierarchy) != RunState::Stopped;
    match action {
        _ if sandbox.cgroup.is_some() => true,
        Action::Resume => true,
        Action::Pause | Action::EndCommand => false,
        Action::Kill => {
            !watcher.enforcer.is_dry_run()
                && watcher.dormant(&sandbox.id).is_some_and(has_processes)
        }
    }
}

/// The one sandbox that has `text` as its name, or else as the start of its id.
fn named(watcher: &Watcher, text: &str) -> Result<Candidate, String> {
    let running = watcher.registry.sandboxes().filter(|one| one.removed().is_none());
    let running = running.map(|one| (&one.description.id, &one.description.name, Some(one.id)));
    let dormant =
        watcher.pipeline.idle_dormant().map(|one| (&one.sandbox.id, &one.sandbox.name, None));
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
            let some: Vec<String> =
                found.iter().take(5).map(|one| format!("{} ({:.12})", one.name, one.id)).collect();
            Err(format!(
                "{text:?} fits {count} sandboxes, such as {}; give more of an id",
                some.join(", ")
            ))
        }
    }
}
