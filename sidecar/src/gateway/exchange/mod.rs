//! One request and its answer.
//!
//! The head is checked, scanned and matched against the rules. The body is scanned on its way, a call to a model is
//! admitted to the budget, and the answer is filtered and read for its usage.

mod answer;
mod coding;
mod head;
mod held;
mod metered;
mod session;
mod stored;
mod tally;
mod unread;
mod upload;
mod websocket;

use std::sync::Arc;

use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::header::{ACCEPT_ENCODING, CONNECTION, HeaderValue};
use hyper::http::request::Parts;
use hyper::{Request, Response, StatusCode, Version};
pub use session::Session;
use sidecar_core::model::{Fault, Subject};
use tally::{Guard, Tally};
use unread::Unread;

use super::connection::Depth;
use super::refusal::Refusal;
use super::upstream::{Body, Error, Failure};
use crate::kernel;

/// Answers `request`. An error ends its connection or its stream, as the server has ended the gateway's.
///
/// `guard` is kept until the exchange is over.
pub async fn handle(
    session: Arc<Session>,
    request: Request<Incoming>,
    guard: Option<Guard>,
) -> Result<Response<Body>, Error> {
    let (head, body) = request.into_parts();
    let (version, was_used) = (head.version, session.note_use());
    let (name, checked) = head::host(&session, &head);
    let place = session
        .connection
        .sandbox
        .requests
        .clone()
        .acquire_owned()
        .await
        .map_err(|_| Error::Closed)?;
    let tally = Arc::new(Tally::new(&session, &head, name, (place, guard)));
    let (body, is_read) = (Unread::new(body), session.depth(&tally.name) == Depth::Inspect);
    // A server that cannot be reached is no reason to leave the rules unapplied.
    let wrong_name = session.upstream.refusal().filter(|it| it.fault != Fault::Upstream);
    let forwarded = match checked.and(wrong_name.cloned().map_or(Ok(()), Err)) {
        Err(refusal) => Err(Failure::Refused(refusal)),
        Ok(()) if is_read => inspect(&session, head, body, &tally).await,
        Ok(()) => pass(&session, head, body, &tally).await,
    };
    if matches!(forwarded, Err(Failure::NotTaken)) {
        tally.was_not_sent();
    }
    let refusal = match (tally.take_refusal(), forwarded) {
        (None, Ok(answer)) => return Ok(answer),
        (Some(refusal), _) | (None, Err(Failure::Refused(refusal))) => refusal,
        (None, Err(Failure::NotTaken)) if was_used => {
            return Err(h2::Error::from(h2::Reason::REFUSED_STREAM).into());
        }
        // Clients know to try again when a kept-alive connection closes under them.
        (None, Err(Failure::Closed)) if was_used && version != Version::HTTP_2 => {
            return Err(Error::Closed);
        }
        (None, Err(_)) => Refusal::new(Fault::Upstream, "the server closed without an answer"),
    };
    tally.refuse(&refusal);
    let mut answer = refusal.answer();
    if matches!(refusal.fault, Fault::Upstream | Fault::Input) || tally.is_sent() {
        match version {
            Version::HTTP_2 if refusal.fault == Fault::Upstream => session.upstream.close(),
            Version::HTTP_2 => {}
            _ => drop(answer.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"))),
        }
    }
    Ok(answer.map(|text| text.map_err(|never| match never {}).boxed_unsync()))
}

async fn inspect(
    session: &Arc<Session>,
    mut head: Parts,
    body: Unread,
    tally: &Arc<Tally>,
) -> Result<Response<Body>, Failure> {
    let admitted = async {
        head::check_framing(&mut head, &body, tally)?;
        head::scan(&mut head, tally)?;
        apply_rules(&head, tally)?;
        let body = upload::prepare(&mut head, body, tally).await?;
        session.upstream.refusal().cloned().map_or(Ok(()), Err)?;
        apply_rate(tally)?;
        tally.admit().await?;
        Ok(body)
    };
    let body = admitted.await.map_err(Failure::Refused)?;
    if session.tls_name.is_some() {
        held::put_in(&mut head.headers, tally);
    }
    let upgrade = websocket::offer(&mut head).inspect(|_| session.note_upgrade());
    let decodes = head.headers.get(ACCEPT_ENCODING).is_some_and(|it| it != "identity");
    tally.note_sent();
    let mut answer = session.upstream.send(Request::from_parts(head, body)).await?;
    if answer.status() == StatusCode::SWITCHING_PROTOCOLS {
        let tunnel = websocket::accept(upgrade, &mut answer, tally.clone());
        session.set_tunnel(tunnel.map_err(Failure::Refused)?);
    }
    answer::filter(answer, decodes, tally.clone()).await.map_err(Failure::Refused)
}

/// Forwards a plain request to a site that is not inspected, once its `Host` has been checked.
async fn pass(
    session: &Arc<Session>,
    mut head: Parts,
    body: Unread,
    tally: &Arc<Tally>,
) -> Result<Response<Body>, Failure> {
    tally.keep_no_record();
    let upgrade = head.extensions.remove::<hyper::upgrade::OnUpgrade>();
    upgrade.iter().for_each(|_| session.note_upgrade());
    let request = Request::from_parts(head, body.map_err(Into::into).boxed_unsync());
    let mut answer = session.upstream.send(request).await?;
    if let Some(client) = upgrade.filter(|_| answer.status() == StatusCode::SWITCHING_PROTOCOLS) {
        session.set_tunnel(websocket::pass(client, hyper::upgrade::on(&mut answer), tally.clone()));
    }
    let tally = tally.clone();
    let keep_tally = move |error: hyper::Error| {
        let _kept = &tally;
        error.into()
    };
    Ok(answer.map(|body| body.map_err(keep_tally).boxed_unsync()))
}

/// Matches the path that is about to be forwarded.
fn apply_rules(head: &Parts, tally: &Tally) -> Result<(), Refusal> {
    let (connection, profile) = (&tally.connection, &tally.scanners.inspection.profile);
    let shown = tally.request();
    let forwarded = sidecar_core::model::Request { path: head.uri.path().into(), ..shown.clone() };
    let fired = connection.sandbox.state().rules.evaluate(profile, &forwarded, kernel::now());
    connection.conclude(profile, &fired, || Subject::Request(Box::new(shown)))
}

fn apply_rate(tally: &Tally) -> Result<(), Refusal> {
    let Tally { connection, scanners, name, .. } = tally;
    let (rates, to) = (&scanners.inspection.settings.rates, connection.dialled.named(name));
    let admitted = connection.sandbox.state().rates.admit(rates, &to, kernel::now());
    let Err(wait) = admitted else { return Ok(()) };
    let seen = format!("sent {name} more requests than its rate allows");
    connection.object(Fault::Rate, name, seen).map_err(|refusal| refusal.retry_after(wait))
}
