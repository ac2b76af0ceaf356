//! An answer that is compressed although the client did not ask for that. It is a stored file, such as a `.tar.gz`,
//! whose checksum the client may know.

use futures_util::TryStreamExt;
use http_body_util::{BodyExt, Full};
use hyper::body::Body as _;
use sidecar_core::model::Fault;
use sidecar_scan::Mode;
use tokio::io::AsyncReadExt;
use tokio_util::io::ReaderStream;

use super::coding::Coding;
use super::tally::Tally;
use crate::gateway::refusal::Refusal;
use crate::gateway::upstream::Body;

/// The most bytes that are gathered, and the most that they may stand for.
const MAX_BYTES: u32 = 16 << 20;
const MAX_DECODED_BYTES: u64 = 256 << 20;

/// Whether `body` is known to hold nothing that must be filtered, and so can go on as it is.
pub async fn is_clean(body: &mut Body, coding: Coding, tally: &Tally) -> Result<bool, Refusal> {
    let size = body.size_hint().exact().and_then(|size| u32::try_from(size).ok());
    let gathered = tally.connection.sandbox.gathered.clone();
    let size = size.filter(|&size| size <= MAX_BYTES);
    let Some(room) = size.and_then(|size| gathered.try_acquire_many_owned(size).ok()) else {
        return Ok(false);
    };
    let cut_short = |_| Refusal::new(Fault::Upstream, "the server's answer was cut short");
    let coded = body.collect().await.map_err(cut_short)?.to_bytes();
    let keep_room = move |never| {
        let _kept = &room;
        match never {}
    };
    *body = Full::new(coded.clone()).map_err(keep_room).boxed_unsync();

    let mut decoded = ReaderStream::new(coding.decode(&coded[..]).take(MAX_DECODED_BYTES));
    let (mut scan, mut size) = (tally.answer_scanner().stream(Mode::Report), 0);
    loop {
        match decoded.try_next().await {
            Ok(Some(chunk)) => size += scan.push(&chunk).len() as u64,
            Ok(None) => break,
            Err(_) => return Ok(false),
        }
        tokio::task::coop::consume_budget().await;
    }
    size += scan.flush().len() as u64;
    Ok(size < MAX_DECODED_BYTES && scan.take_found().is_empty())
}
