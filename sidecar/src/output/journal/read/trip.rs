//! Finds the alert behind a sandbox's last trip.

use std::collections::VecDeque;
use std::path::Path;

use sidecar_core::model::{Action, Body, Level, Outcome};

use super::{Filter, Query, Record};
use crate::output::journal::error::Error;

/// The alert that began a sandbox's last containment, or else its worst, as its records are read.
#[derive(Default)]
struct LastTrip {
    alert: Option<Record>,
    /// While it is contained, further critical alerts are no new trip.
    is_contained: bool,
}

impl LastTrip {
    fn add(&mut self, record: Record) {
        if let Some(level) = record.level() {
            if !self.is_contained && self.alert.as_ref().and_then(Record::level) <= Some(level) {
                (self.alert, self.is_contained) = (Some(record), level == Level::Critical);
            }
        } else if let Some(Body::Response(response)) = record.body() {
            let runs_on = matches!(response.action, Action::Resume | Action::EndCommand);
            self.is_contained &= !runs_on || response.outcome == Outcome::Failed;
        }
    }

    fn is_of(&self, id: Option<&str>) -> bool {
        self.alert.as_ref().is_some_and(|alert| alert.sandbox_id() == id)
    }
}

fn query(state_dir: &Path, filter: Filter) -> Result<Query, Error> {
    Query::new(state_dir, Filter { kinds: vec!["alert".into(), "response".into()], ..filter })
}

/// The alert behind the last trip of the one sandbox that `filter` takes, or else its worst alert.
pub fn last_trip(state_dir: &Path, filter: Filter) -> Result<Option<Record>, Error> {
    let (mut query, mut trip) = (query(state_dir, filter)?, LastTrip::default());
    while let Some(record) = query.next_record()? {
        trip.add(record);
    }
    Ok(trip.alert)
}

/// The alert behind the last trip of each of the `most` sandboxes that tripped last, newest first.
pub fn last_trips(state_dir: &Path, filter: Filter, most: usize) -> Result<Vec<Record>, Error> {
    let (mut query, mut trips) = (query(state_dir, filter)?, VecDeque::<LastTrip>::new());
    while let Some(record) = query.next_record()? {
        let place = trips.iter().position(|trip| trip.is_of(record.sandbox_id()));
        match (place, record.level()) {
            (Some(place), None) => trips[place].add(record),
            (Some(place), _) if trips[place].is_contained => {}
            (_, Some(Level::Critical)) => {
                let mut trip = place.and_then(|place| trips.remove(place)).unwrap_or_default();
                trip.add(record);
                trips.push_front(trip);
                trips.truncate(most);
            }
            _ => {}
        }
    }
    Ok(trips.into_iter().filter_map(|trip| trip.alert).collect())
}
