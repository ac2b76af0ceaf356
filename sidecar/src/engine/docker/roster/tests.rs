//! Orders of events, listings and inspections that a real engine gives only by chance.

use std::sync::Arc;

use serde_json::json;

use super::*;

fn roster() -> Roster {
    let mut roster = Roster::new(Arc::new(|container| container.name != "unwanted"));
    roster.images.insert("coder:3", Names::default());
    roster
}

fn event(action: &str, id: &str) -> EventMessage {
    let actor = json!({"ID": id, "Attributes": {"name": id, "image": "coder:3"}});
    serde_json::from_value(json!({"Type": "container", "Action": action, "Actor": actor})).unwrap()
}

fn container(id: &str) -> Description {
    describe::from_event(id, "create", event("create", id).actor.unwrap().attributes.unwrap())
        .unwrap()
}

fn said(roster: &mut Roster) -> Vec<String> {
    let brief = |event| match event {
        EngineEvent::Known(container) => format!("known {}", container.id),
        EngineEvent::State { id, state } => format!("{state} {id}"),
        EngineEvent::Removed { id } => format!("removed {id}"),
        EngineEvent::Detailed { id, .. } => format!("detailed {id}"),
        EngineEvent::Created { container, .. } => format!("created {}", container.id),
        other => format!("{other:?}"),
    };
    roster.outbox.drain(..).map(brief).collect()
}

#[test]
fn a_listing_never_undoes_an_event_that_overtook_it() {
    let mut roster = roster();
    roster.listing_began();
    for (action, id) in [("destroy", "gone"), ("pause", "held"), ("create", "new")] {
        roster.event(event(action, id), false);
    }
    assert_eq!(
        said(&mut roster),
        ["known gone", "removed gone", "known held", "paused held", "known new"]
    );
    roster.listed(["gone", "held", "old"].map(|id| (container(id), RunState::Running)).into());
    assert_eq!(said(&mut roster), ["known old", "running old", "Listed"]);
}

#[test]
fn a_listing_makes_up_for_lost_events_and_repeats_nothing() {
    let mut roster = roster();
    ["a", "b", "c"].into_iter().for_each(|id| roster.event(event("start", id), false));
    said(&mut roster);
    roster.listing_began();
    let retagged = Description { image: "sha256:1".into(), ..container("a") };
    roster.listed(vec![(retagged, RunState::Running), (container("b"), RunState::Paused)]);
    assert_eq!(said(&mut roster), ["removed c", "paused b", "Listed"]);
}

#[test]
fn history_names_a_container_and_leaves_its_state_to_the_listing() {
    let mut roster = roster();
    roster.event(event("pause", "a"), true);
    roster.listing_began();
    roster.listed(vec![(container("a"), RunState::Running)]);
    assert_eq!(said(&mut roster), ["known a", "running a", "Listed"]);
}

#[test]
fn a_start_during_an_inspection_brings_another_after_it() {
    let mut roster = roster();
    roster.event(event("create", "unwanted"), false);
    roster.event(event("create", "a"), false);
    assert_eq!(roster.next_inspection().as_deref(), Some("a"));
    roster.event(event("start", "a"), false);
    assert_eq!(roster.next_inspection(), None);
    roster.inspected("a".into(), Some((container("a"), Details::default())));
    assert_eq!(roster.next_inspection().as_deref(), Some("a"));

    roster.inspected("a".into(), None);
    assert_eq!(roster.next_inspection(), None, "a failure is not retried at once");
    roster.listed(vec![(container("a"), RunState::Running)]);
    assert_eq!(roster.next_inspection().as_deref(), Some("a"));
}

#[test]
fn an_id_that_could_leave_a_folder_is_passed_over() {
    let mut roster = roster();
    roster.event(event("create", "../a"), false);
    assert_eq!(said(&mut roster), [""; 0]);
}

#[test]
fn where_runtimes_differ_a_container_is_not_known_before_its_runtime_is() {
    let mut roster = Roster { inspects_first: true, ..roster() };
    roster.event(event("start", "unwanted"), false);
    roster.listing_began();
    roster.listed(vec![(container("unwanted"), RunState::Running)]);
    assert_eq!(roster.outbox, []);

    let runtime = Some(sidecar_core::model::Runtime::Gvisor);
    let (id, found) =
        (roster.next_inspection().unwrap(), Description { runtime, ..container("unwanted") });
    roster.inspected(id, Some((found.clone(), Details::default())));
    assert_eq!(roster.outbox[0], EngineEvent::Introduced(found, Box::default()));
    assert_eq!(said(&mut roster)[1..], ["running unwanted", "Listed"]);
}

#[test]
fn a_creation_is_told_at_once_and_a_lookup_from_before_a_tag_moved_serves_no_later_container() {
    let mut roster = roster();
    let tag = || EventMessage { typ: Some(EventMessageTypeEnum::IMAGE), ..event("tag", "i") };
    for message in [tag(), event("create", "a"), event("destroy", "a"), tag(), event("create", "b")]
    {
        roster.event(message, false);
    }
    assert_eq!(said(&mut roster), ["created a", "created b"]);

    for image in ["sha256:b", "sha256:a"] {
        let lookup = roster.images.next_lookup().unwrap();
        roster.looked_up(&lookup, Some([image.to_owned()].into()));
    }
    let known = |id, image: &str| Description { image_names: vec![image.into()], ..container(id) };
    let (a, b) =
        (EngineEvent::Known(known("a", "sha256:a")), EngineEvent::Known(known("b", "sha256:b")));
    assert_eq!(roster.outbox, [b, a, EngineEvent::Removed { id: "a".into() }]);
    assert_eq!(roster.images.get("coder:3").unwrap()[..], ["sha256:b"]);
}
