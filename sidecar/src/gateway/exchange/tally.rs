//! The record of one exchange, which its request and its answer both add to.

use std::hash::{BuildHasher, DefaultHasher, Hash, Hasher, RandomState};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use hyper::StatusCode;
use hyper::http::request::Parts;
use sidecar_core::config::OnSecret;
use sidecar_core::model::text::{abridged, printable};
use sidecar_core::model::{
    Enforcement, Fault, GatewayEvent, Kinds, Observation, Request, RequestRecord, Spend, mask,
};
use sidecar_core::spend::{Call, Reservation};
use sidecar_scan::{Found, Mode, Scanner};
use tokio::sync::OwnedSemaphorePermit;

use super::session::Session;
use crate::gateway::connection::Connection;
use crate::gateway::refusal::Refusal;
use crate::gateway::scanners::Scanners;

/// The most characters that a record keeps of a path, and of a method.
const MAX_PATH_CHARS: usize = 1024;
pub const MAX_METHOD_CHARS: usize = 32;
/// The most kinds of secret that an alert or a refusal names.
const MAX_DESCRIBED: usize = 8;

/// Keys the fingerprints, so that the log does not confirm a guess at a body.
static FINGERPRINTS: LazyLock<RandomState> = LazyLock::new(RandomState::new);

/// Something that must last as long as an exchange does.
pub type Guard = Box<dyn Send + Sync>;

/// Dropping it settles the budget and reports the record, however the exchange ended.
pub struct Tally {
    pub connection: Arc<Connection>,
    pub scanners: Arc<Scanners>,
    /// The host that the request is for.
    pub name: String,
    /// What is done about a secret in the request.
    pub on_secret: OnSecret,
    began: Instant,
    state: Mutex<State>,
    place: Option<OwnedSemaphorePermit>,
    _guard: Option<Guard>,
}

struct State {
    record: RequestRecord,
    is_wanted: bool,
    /// Whether the request has begun to reach the server.
    is_sent: bool,
    /// Whether some of its body has yet to be read.
    has_more: bool,
    fingerprint: DefaultHasher,
    call: Option<Call>,
    reservation: Option<Reservation>,
    /// Why the body was cut short after the head had been sent.
    refusal: Option<Refusal>,
}

impl Tally {
    pub fn new(
        session: &Session,
        head: &Parts,
        name: String,
        (place, guard): (OwnedSemaphorePermit, Option<Guard>),
    ) -> Self {
        let (connection, dialled) = (session.connection.clone(), &session.connection.dialled);
        let scanners = connection.sandbox.state().scanners.clone();
        let shown = |text: &str, most| {
            let mut bytes = text.as_bytes().to_vec();
            scanners.requests.redact(&mut bytes, &mut Found::new());
            abridged(&mask::text(&String::from_utf8_lossy(&bytes)), most).into_owned()
        };
        let request = Request {
            method: shown(head.method.as_str(), MAX_METHOD_CHARS),
            domain: name.clone(),
            address: dialled.address,
            port: dialled.port,
            path: shown(head.uri.path(), MAX_PATH_CHARS),
            peer: dialled.peer.clone(),
            peer_profile: dialled.peer_profile.clone(),
        };
        let mut fingerprint = FINGERPRINTS.build_hasher();
        (&head.method, &name, head.uri.path(), head.uri.query()).hash(&mut fingerprint);
        let state = State {
            record: RequestRecord::unanswered(request, dialled.process.clone()),
            is_wanted: true,
            is_sent: false,
            has_more: false,
            fingerprint,
            call: Call::of(head.method.as_str(), head.uri.path()),
            reservation: None,
            refusal: None,
        };
        let on_secret = match connection.enforces() {
            true => scanners.inspection.settings.on_secret,
            false => OnSecret::Report,
        };
        let (began, state, place) = (Instant::now(), Mutex::new(state), Some(place));
        Self { connection, scanners, name, on_secret, began, state, place, _guard: guard }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Changes the record.
    pub fn note(&self, change: impl FnOnce(&mut RequestRecord)) {
        change(&mut self.state().record);
    }

    /// The request, as the log shows it.
    pub fn request(&self) -> Request {
        self.state().record.request.clone()
    }

    pub fn keep_no_record(&self) {
        self.state().is_wanted = false;
    }

    /// How the request is scanned.
    pub fn mode(&self) -> Mode {
        if self.on_secret == OnSecret::Report { Mode::Report } else { Mode::Redact }
    }

    /// What scans the answer.
    pub fn answer_scanner(&self) -> &Scanner {
        let to = self.connection.dialled.named(&self.name);
        match self.scanners.inspection.secrets_for(&to).is_empty() {
            true => &self.scanners.answers,
            false => &self.scanners.answers_with_held,
        }
    }

    /// Takes what was `found` in the request, and refuses it if secrets are blocked.
    pub fn found(&self, found: Found) -> Result<(), Refusal> {
        if found.is_empty() {
            return Ok(());
        }
        let kinds = describe(&found);
        let record = &mut self.state().record;
        if found.keys().any(|kind| !record.found.contains_key(recorded(kind))) {
            let seen = format!("sent {} a secret ({kinds})", self.name);
            self.connection.report_event(GatewayEvent {
                enforcement: match self.on_secret {
                    OnSecret::Report => Enforcement::Reported,
                    _ => Enforcement::Refused,
                },
                redacted: self.on_secret == OnSecret::Redact,
                request: Some(record.request.line()),
                ..self.connection.event(Fault::Secret, &self.name, seen)
            });
        }
        add(&mut record.found, &found);
        match self.on_secret {
            OnSecret::Redact => add(&mut record.redacted, &found),
            OnSecret::Report => {}
            OnSecret::Block => {
                let why = format!("this request holds a secret ({kinds}), which must not leave");
                return Err(Refusal::new(Fault::Secret, why));
            }
        }
        Ok(())
    }

    /// Takes what was `found` in the answer.
    pub fn filtered(&self, found: &Found) {
        if !found.is_empty() {
            add(&mut self.state().record.filtered, found);
        }
    }

    /// Reads the next bytes of the request's body, decoded.
    pub fn read_request(&self, bytes: &[u8]) {
        let mut state = self.state();
        state.fingerprint.write(bytes);
        state.call.iter_mut().for_each(|call| call.read_request(bytes));
    }

    /// Notes that the head is sent before the body has ended.
    pub fn expect_more(&self) {
        self.state().has_more = true;
    }

    /// Whether its path is that of a call to a model.
    pub fn may_spend(&self) -> bool {
        self.state().call.is_some()
    }

    /// Reserves what a call to a model may spend, or refuses it.
    pub async fn admit(&self) -> Result<(), Refusal> {
        let prices = &self.scanners.inspection.settings.prices;
        let wanted = {
            let State { call, has_more, .. } = &*self.state();
            // What shows it to be a model's call may come at the end of a long body.
            call.as_ref()
                .filter(|call| *has_more || call.is_model())
                .map(|it| it.reservation(prices))
        };
        if let Some(wanted) = wanted {
            let reservation = self.connection.sandbox.budget.admit(wanted).await?;
            self.state().reservation = Some(reservation);
        }
        Ok(())
    }

    pub fn note_sent(&self) {
        self.state().is_sent = true;
    }

    pub fn was_not_sent(&self) {
        self.state().is_sent = false;
    }

    pub fn is_sent(&self) -> bool {
        self.state().is_sent
    }

    pub fn begin_answer(&self, status: StatusCode, content_type: &str) {
        let mut state = self.state();
        state.record.status = Some(status.as_u16());
        state.call.iter_mut().for_each(|call| call.begin_answer(status.as_u16(), content_type));
    }

    /// Reads the next bytes of the answer's body, decoded.
    pub fn read_answer(&self, bytes: &[u8]) {
        self.state().call.iter_mut().for_each(|call| call.read_answer(bytes));
    }

    /// Notes why the request's body stops short, so that the server spends nothing on it.
    pub fn cut_short(&self, refusal: Refusal) {
        let mut state = self.state();
        state.record.refused = Some(refusal.fault);
        state.refusal = Some(refusal);
        state.call = None;
    }

    pub fn take_refusal(&self) -> Option<Refusal> {
        self.state().refusal.take()
    }

    /// Notes that the gateway answers, with `refusal`.
    pub fn refuse(&self, refusal: &Refusal) {
        if refusal.fault == Fault::Input {
            let seen = format!("sent {} a request that cannot be read ({refusal})", self.name);
            self.connection.report(Fault::Input, &self.name, seen);
        }
        self.note(|record| {
            (record.status, record.refused) = (Some(refusal.status.as_u16()), Some(refusal.fault));
            record.aborted = false;
            record.redacted.clear();
        });
    }
}

fn add(total: &mut Kinds, more: &Found) {
    more.iter().for_each(|(kind, count)| *total.entry(recorded(kind).into()).or_default() += count);
}

/// A kind as records and metrics have it. A sandbox chooses its variables' names, so those are left out.
fn recorded(kind: &str) -> &str {
    sidecar_scan::variable_of(kind).map_or(kind, |_| sidecar_scan::ENVIRONMENT)
}

/// The first kinds that were found, such as `github_token, environment $DB_PASSWORD`.
fn describe(found: &Found) -> String {
    let kinds =
        found.keys().take(MAX_DESCRIBED).map(|kind| match sidecar_scan::variable_of(kind) {
            Some(name) => format!("{} ${}", sidecar_scan::ENVIRONMENT, printable(name)),
            None => kind.clone(),
        });
    let more = (found.len() > MAX_DESCRIBED).then(|| "and more".into());
    kinds.chain(more).collect::<Vec<_>>().join(", ")
}

impl Drop for Tally {
    fn drop(&mut self) {
        let state = self.state.get_mut().unwrap_or_else(PoisonError::into_inner);
        let (record, prices) = (&mut state.record, &self.scanners.inspection.settings.prices);
        let is_complete = !record.aborted && record.refused.is_none();
        let call = state.call.take().filter(|_| state.is_sent);
        record.usage = call.and_then(|call| call.finish(is_complete, prices));
        if let Some(reservation) = state.reservation.take() {
            let used = record.usage.as_ref().map(Spend::from).unwrap_or_default();
            self.connection.sandbox.budget.settle(reservation, used);
        }
        record.fingerprint = Some(state.fingerprint.finish() as u32);
        record.duration = self.began.elapsed().as_secs_f64();
        if state.is_wanted {
            let record = Observation::Request(Box::new(record.clone()));
            self.connection.sandbox.report(record, self.place.take());
        }
    }
}
