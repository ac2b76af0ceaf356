//! Holds a sandbox to its profile's rates of requests.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use crate::config::{Host, NamedDestination, RequestRate};
use crate::model::Moment;

/// The most hosts with requests that still count. A further host waits until one of them has none.
const MAX_HOSTS: usize = 1024;
/// This many of a host's requests are timed exactly. Further ones are grouped, in this many slices of the rate's time.
const EXACT_REQUESTS: usize = 128;

/// The recent requests of one sandbox.
#[derive(Default)]
pub struct RateLimiter {
    /// By host and rate, so that a reload keeps the counts of the rates that it leaves alone.
    hosts: HashMap<(String, u32, Duration), Admitted>,
}

impl RateLimiter {
    /// Counts a request under the first of `rates` that covers `to`, or else says how long it has to wait.
    pub fn admit(
        &mut self,
        rates: &[RequestRate],
        to: &NamedDestination<'_>,
        now: Moment,
    ) -> Result<(), Duration> {
        let found = rates
            .iter()
            .find_map(|rate| Some((rate, rate.hosts.iter().find(|pattern| pattern.matches(to))?)));
        let Some((rate, pattern)) = found else { return Ok(()) };
        // Where the address is what matched, a client could give another name with each request.
        let is_named = matches!(pattern.host, Host::Name(_) | Host::Any) && !to.name.is_empty();
        let host = if is_named { to.name.to_owned() } else { to.address.to_string() };
        let key = (host, rate.requests, rate.per);
        if self.hosts.len() >= MAX_HOSTS && !self.hosts.contains_key(&key) {
            self.make_room(now)?;
        }
        self.hosts.entry(key).or_default().admit(rate, now)
    }

    fn make_room(&mut self, now: Moment) -> Result<(), Duration> {
        self.hosts.retain(|_, admitted| admitted.last_expiry() > now);
        match self.hosts.values().map(Admitted::last_expiry).min() {
            Some(soonest) if self.hosts.len() >= MAX_HOSTS => Err(soonest.since(now)),
            _ => Ok(()),
        }
    }
}

/// The requests to one host that still count.
#[derive(Default)]
struct Admitted {
    /// When each group stops counting, and its size. Oldest first.
    groups: VecDeque<(Moment, u32)>,
    total: u32,
}

impl Admitted {
    fn admit(&mut self, rate: &RequestRate, now: Moment) -> Result<(), Duration> {
        while let Some(&(expiry, size)) = self.groups.front() {
            if expiry > now && self.total >= rate.requests {
                return Err(expiry.since(now));
            } else if expiry > now {
                break;
            }
            self.total -= size;
            self.groups.pop_front();
        }
        let expiry = (now + rate.per).max(self.last_expiry());
        let slice =
            |time: Moment| u128::from(time.0) * EXACT_REQUESTS as u128 / rate.per.as_nanos().max(1);
        let is_crowded = self.groups.len() > EXACT_REQUESTS;
        match self.groups.back_mut() {
            // A group lasts as long as its newest request, so the rate is never passed.
            Some(last) if is_crowded && slice(last.0) == slice(expiry) => {
                *last = (expiry, last.1 + 1)
            }
            _ => self.groups.push_back((expiry, 1)),
        }
        self.total += 1;
        Ok(())
    }

    fn last_expiry(&self) -> Moment {
        self.groups.back().map_or(Moment(0), |&(expiry, _)| expiry)
    }
}
