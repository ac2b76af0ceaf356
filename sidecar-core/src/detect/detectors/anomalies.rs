//! Finds departures from the learned baseline: rates, patterns and novelty.
//!
//! These are one detector, since each adds weight to the others' evidence and keeps them from learning.

use crate::config::Profile;
use crate::detect::detector::{Context, Detector, DetectorStatus, ProfileChange};
use crate::detect::input::Input;
use crate::detect::learned::{Baseline, Thing, Tracker};
use crate::model::syscall::Syscall;
use crate::model::{Act, Cause, Enforcer, Event, FileOp, Finding, Metadata, Signal, Subject};

#[derive(Default)]
pub struct Anomalies {
    tracker: Tracker,
}

impl Detector for Anomalies {
    fn observe(&mut self, input: Input<'_>, context: &mut Context<'_>) -> Vec<Finding> {
        let (tracker, settings) = (&mut self.tracker, &context.profile.baseline);
        let (baseline, learning) = (&mut *context.baseline, context.learning);
        match input {
            Input::Event { event, .. } => {
                note(tracker, event);
                Vec::new()
            }
            Input::Carried(traffic) => {
                tracker.traffic.carried(traffic);
                Vec::new()
            }
            Input::Request(request) => {
                tracker.traffic.requested(request);
                Vec::new()
            }
            Input::Flow(flow) if flow.has_failed() => {
                tracker.traffic.failed(flow);
                Vec::new()
            }
            Input::SettledEvent(event) => {
                let Some(thing) = used_by(event, context.metadata) else { return Vec::new() };
                let check = baseline.observe_thing(tracker, settings, thing, learning);
                let Some(mut finding) = check.finding else { return Vec::new() };
                finding.evidence.process.clone_from(&event.process);
                vec![finding]
            }
            // In every sample, since the first use may have come while learning was suspended.
            Input::Syscall(call) if !call.is_use() => {
                tracker.work.called(call.name());
                let thing = Thing::Syscall(call);
                Vec::from_iter(baseline.observe_thing(tracker, settings, thing, learning).finding)
            }
            Input::Tick(tick) => {
                let mut findings = baseline.observe(tracker, settings, tick, learning);
                for finding in &mut findings {
                    if let Cause::Signal { signal, .. } = finding.cause {
                        finding.history = Some(tracker.history(signal, baseline.band(signal)));
                    }
                }
                findings
            }
            Input::Ended => {
                baseline.ended(tracker, learning);
                Vec::new()
            }
            _ => Vec::new(),
        }
    }

    fn warned(&mut self, finding: &Finding, profile: &Profile) {
        let rule = profile.rules.iter().find(|rule| rule.name == finding.cause.name());
        self.tracker.warned(offences(finding, rule.map(|rule| rule.act)));
    }

    fn rearm(&mut self) {
        self.tracker.resumed();
    }

    fn accept(&mut self, baseline: &mut Baseline) {
        baseline.accept(&mut self.tracker);
        self.tracker.forget_offences();
    }

    fn profile_changed(&mut self, change: ProfileChange) {
        if change.has_new_baseline {
            self.tracker = Tracker::default();
        }
        if change.has_new_rules {
            self.tracker.forget_offences();
        }
    }

    fn status(&self, status: &mut DetectorStatus) {
        for &signal in Signal::ALL {
            status.scores[signal] = self.tracker.score(signal);
        }
        status.is_anomalous |= self.tracker.is_alerting();
    }
}

/// Tells the rate detectors what the signals alone do not show.
fn note(tracker: &mut Tracker, event: &Event) {
    match (&event.subject, &event.process) {
        (Subject::File { op: FileOp::Run, .. }, Some(process)) => tracker.work.ran(process),
        (Subject::File { op: FileOp::Create | FileOp::Write | FileOp::Update, file, .. }, _) => {
            tracker.traffic.wrote(&file.path);
        }
        (Subject::Destination { endpoint, .. }, process) => {
            tracker.traffic.connected(endpoint, process.as_ref());
        }
        _ => {}
    }
}

/// What a baseline learns from `event`.
fn used_by<'a>(event: &'a Event, metadata: &Metadata) -> Option<Thing<'a>> {
    Some(match &event.subject {
        Subject::File { op, file, .. } => match op {
            FileOp::Run => Thing::Program(&file.path),
            FileOp::Read | FileOp::Reach => Thing::Read(&file.path),
            FileOp::Update
            | FileOp::Write
            | FileOp::Create
            | FileOp::MakeFolder
            | FileOp::LinkFrom
            | FileOp::RenameTo => Thing::Written(&file.path),
            FileOp::Delete | FileOp::RenameFrom => Thing::Deleted(&file.path),
            FileOp::RunAs | FileOp::Overwrite | FileOp::Clear => return None,
        },
        Subject::Destination { endpoint, .. } if metadata.is_resolver(endpoint) => return None,
        Subject::Destination { endpoint, .. } => Thing::Destination(endpoint),
        Subject::Request(_) => return None,
        Subject::Name(resolver) => Thing::Name(resolver.domain.as_deref().unwrap_or_default()),
        Subject::Listener(endpoint) => Thing::Listener(endpoint),
        // Syscalls are learned from the samples, which count all of them.
        Subject::Syscall(_) => return None,
    })
}

/// What a baseline would learn from the event behind `finding`. `act` is the event type of its rule, if any.
fn offences(finding: &Finding, act: Option<Act>) -> Vec<Thing<'_>> {
    let evidence = &finding.evidence;
    let path = evidence.file.as_ref().map(|file| file.path.as_str());
    let endpoint = evidence.endpoint.as_ref();
    let things = match act {
        // The connect itself was allowed. A host that got one bad request is still a usual destination.
        _ if evidence.enforcer != Enforcer::Kernel => [None, None],
        Some(Act::Open) => [path.map(Thing::Read), path.map(Thing::Written)],
        Some(Act::Write | Act::Delete | Act::Overwrite) => {
            [path.map(Thing::Written), path.map(Thing::Deleted)]
        }
        Some(Act::Exec) => [path.map(Thing::Program), None],
        Some(Act::Command | Act::Request) => [None, None],
        Some(Act::Syscall) => {
            [evidence.syscall.as_deref().and_then(Syscall::named).map(Thing::Syscall), None]
        }
        Some(Act::Resolve) => {
            [endpoint.map(|resolver| Thing::Name(resolver.domain.as_deref().unwrap_or(""))), None]
        }
        Some(Act::Listen) => [endpoint.map(Thing::Listener), None],
        Some(Act::Connect) | None => [endpoint.map(Thing::Destination), None],
    };
    things.into_iter().flatten().collect()
}
