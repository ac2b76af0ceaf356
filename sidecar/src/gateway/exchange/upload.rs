//! Scans a request's body on its way to the server.
//!
//! Its start is gathered before the head is sent, so that most refusals leave the server knowing nothing. The rest is
//! scanned as a stream. Redaction keeps the length, so the framing stays as it was.

use std::collections::VecDeque;
use std::io::Cursor;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{TryStreamExt, stream};
use http_body_util::{BodyExt, Empty, StreamBody};
use hyper::StatusCode;
use hyper::body::{Body as _, Bytes, Frame};
use hyper::header::{CONTENT_ENCODING, CONTENT_LENGTH, TRANSFER_ENCODING};
use hyper::http::request::Parts;
use sidecar_core::config::OnSecret;
use sidecar_core::model::Fault;
use sidecar_core::model::text::bytes;
use sidecar_scan::{Found, Mode, Stream};
use tokio::sync::OwnedSemaphorePermit;
use tokio_util::io::ReaderStream;

use super::coding::Coding;
use super::head;
use super::tally::Tally;
use super::unread::Unread;
use crate::gateway::refusal::Refusal;
use crate::gateway::upstream::{Body, Error};

/// The most bytes that are gathered before the head is sent.
const MAX_GATHERED_BYTES: usize = 4 << 20;
/// The most bytes in a compressed body, and in what it stands for.
const MAX_CODED_BYTES: usize = 16 << 20;
const MAX_DECODED_BYTES: u64 = 64 << 20;
const DECODE_STEP_BYTES: usize = 64 << 10;
/// How long a body that has promised more bytes may send none.
const STALL_TIMEOUT: Duration = Duration::from_secs(15);
/// A body of no stated length may wait for an answer. After this much quiet its head is sent; the second figure is
/// for a request that its body may yet get refused.
const QUIET_BEFORE_HEAD: (Duration, Duration) = (Duration::from_millis(10), Duration::from_secs(1));
/// After this much quiet, such a body's last bytes are sent although they could begin a secret.
const QUIET_BEFORE_TAIL: Duration = Duration::from_secs(3);

/// The body to forward. Changes `head` only if a compressed body had to be redacted.
pub async fn prepare(head: &mut Parts, body: Unread, tally: &Arc<Tally>) -> Result<Body, Refusal> {
    if body.is_end_stream() {
        return Ok(Empty::new().map_err(|never| match never {}).boxed_unsync());
    }
    let Some(coding) = Coding::of(&head.headers) else {
        let why = "its Content-Encoding is not one of gzip, deflate, br and zstd";
        return Err(Refusal::input(StatusCode::UNSUPPORTED_MEDIA_TYPE, why));
    };
    let source =
        Source { has_length: body.size_hint().exact().is_some(), body, size: 0, room: None };
    if coding != Coding::Identity {
        return Box::pin(prepare_coded(head, source, coding, tally)).await;
    }
    let scan = Some(tally.scanners.requests.stream(tally.mode()));
    let mut upload = Upload { source, scan, ready: VecDeque::new(), tally: tally.clone() };
    upload.gather().await?;
    upload.scan.iter().for_each(|_| tally.expect_more());
    let frames = stream::try_unfold(upload, |mut upload| async move {
        let next = upload.next().await.inspect_err(|why| upload.tally.cut_short(why.clone()))?;
        Ok::<_, Error>(next.map(|frame| (frame, upload)))
    });
    Ok(StreamBody::new(frames).boxed_unsync())
}

/// The body as the client sends it.
struct Source {
    body: Unread,
    has_length: bool,
    size: u64,
    /// Its share of the bytes that its sandbox may have gathered.
    room: Option<OwnedSemaphorePermit>,
}

impl Source {
    /// The next frame. Dropping the future loses nothing.
    async fn next(
        &mut self,
        tally: &Tally,
        may_rest: bool,
    ) -> Result<Option<Frame<Bytes>>, Refusal> {
        let frame = match may_rest && !self.has_length {
            true => Some(self.body.frame().await),
            false => tally.connection.sandbox.patiently(STALL_TIMEOUT, self.body.frame()).await,
        };
        let stalled = || Refusal::input(StatusCode::REQUEST_TIMEOUT, "its body stalled");
        let broken = |_| Refusal::input(StatusCode::BAD_REQUEST, "its body is broken or cut short");
        let frame = frame.ok_or_else(stalled)?.transpose().map_err(broken)?;
        self.size += frame.as_ref().and_then(Frame::data_ref).map_or(0, Bytes::len) as u64;
        tally.note(|record| record.bytes_out = self.size);
        head::check_size(self.size, tally).map(|()| frame)
    }

    /// Whether there is room to keep all that has been read.
    fn has_room(&mut self, most: usize, tally: &Tally) -> bool {
        let lacking = self.size - self.room.as_ref().map_or(0, |room| room.num_permits() as u64);
        let all = tally.connection.sandbox.gathered.clone();
        let more = (self.size <= most as u64).then(|| all.try_acquire_many_owned(lacking as u32));
        let Some(Ok(more)) = more else { return false };
        match &mut self.room {
            Some(room) => room.merge(more),
            None => self.room = Some(more),
        }
        true
    }
}

/// A body that is not compressed.
struct Upload {
    source: Source,
    /// `None` once the body has ended.
    scan: Option<Stream>,
    /// What has been scanned and not yet sent.
    ready: VecDeque<Frame<Bytes>>,
    tally: Arc<Tally>,
}

impl Upload {
    async fn gather(&mut self) -> Result<(), Refusal> {
        let may_be_refused = self.tally.on_secret == OnSecret::Block || self.tally.may_spend();
        let quiet = if may_be_refused { QUIET_BEFORE_HEAD.1 } else { QUIET_BEFORE_HEAD.0 };
        let quiet = (!self.source.has_length).then_some(quiet);
        while self.scan.is_some()
            && self.source.has_room(MAX_GATHERED_BYTES, &self.tally)
            && self.read(quiet).await?
        {}
        Ok(())
    }

    async fn next(&mut self) -> Result<Option<Frame<Bytes>>, Refusal> {
        while let Some(scan) = self.scan.as_ref().filter(|_| self.ready.is_empty()) {
            self.source.room = None;
            let quiet = (scan.is_holding() && !self.source.has_length).then_some(QUIET_BEFORE_TAIL);
            if !self.read(quiet).await? {
                self.scan_with(Stream::flush)?;
            }
        }
        Ok(self.ready.pop_front())
    }

    /// Reads and scans one frame. False if none came for as long as `quiet`.
    async fn read(&mut self, quiet: Option<Duration>) -> Result<bool, Refusal> {
        let next = self.source.next(&self.tally, true);
        let frame = match quiet {
            Some(quiet) => self.tally.connection.sandbox.patiently(quiet, next).await,
            None => Some(next.await),
        };
        let Some(frame) = frame.transpose()? else { return Ok(false) };
        let trailers = match frame.map(Frame::into_data) {
            Some(Ok(data)) => {
                self.tally.read_request(&data);
                self.scan_with(|scan| scan.push(&data))?;
                if !self.source.body.is_end_stream() {
                    return Ok(true);
                }
                None
            }
            Some(Err(frame)) => frame.into_trailers().ok(),
            None => None,
        };
        self.scan_with(Stream::flush)?;
        self.scan = None;
        if let Some(mut trailers) = trailers {
            let (scanner, mut found) = (&self.tally.scanners.requests, Found::new());
            head::scan_headers(&mut trailers, scanner, self.tally.mode(), &mut found, |_, _, _| {
                false
            });
            self.tally.found(found)?;
            self.ready.push_back(Frame::trailers(trailers));
        }
        Ok(true)
    }

    fn scan_with(&mut self, step: impl FnOnce(&mut Stream) -> Vec<u8>) -> Result<(), Refusal> {
        let Some(scan) = &mut self.scan else { return Ok(()) };
        let scanned = step(scan);
        self.tally.found(scan.take_found())?;
        self.ready.extend((!scanned.is_empty()).then(|| Frame::data(scanned.into())));
        Ok(())
    }
}

/// Gathers a compressed body whole, and scans it as it is decoded. It is forwarded as it came, or decoded if it must
/// be redacted.
async fn prepare_coded(
    head: &mut Parts,
    mut source: Source,
    coding: Coding,
    tally: &Arc<Tally>,
) -> Result<Body, Refusal> {
    let coded = gather_coded(&mut source, tally).await?;
    let decoder = tally.connection.sandbox.decoders.clone().acquire_owned().await;
    let decoded = {
        let coded = coded.clone();
        move || {
            ReaderStream::with_capacity(
                coding.decode(Cursor::new(coded.clone())),
                DECODE_STEP_BYTES,
            )
        }
    };
    let (scanner, mut size) = (&tally.scanners.requests, 0);
    let (mut scan, mut chunks) = (scanner.stream(Mode::Report), decoded());
    let broken = |_| Refusal::input(StatusCode::BAD_REQUEST, "its body cannot be decompressed");
    while let Some(chunk) = chunks.try_next().await.map_err(broken)? {
        size += chunk.len() as u64;
        head::check_size(size, tally)?;
        if size > MAX_DECODED_BYTES {
            return Err(too_large("decompresses to", MAX_DECODED_BYTES));
        }
        tally.read_request(&chunk);
        scan.push(&chunk);
        tokio::task::yield_now().await;
    }
    scan.flush();
    let mut found = scan.take_found();
    if found.is_empty() {
        // A format's own fields, such as gzip's file name, can carry text too.
        scanner.redact(&mut coded.to_vec(), &mut found);
    }
    let must_change = !found.is_empty() && tally.on_secret == OnSecret::Redact;
    tally.found(found)?;

    let room = source.room.take();
    if !must_change {
        let whole = stream::iter([Ok(Frame::data(coded))]).inspect_ok(move |_| _ = &room);
        return Ok(StreamBody::new(whole).boxed_unsync());
    }
    head.headers.remove(CONTENT_ENCODING);
    head.headers.remove(TRANSFER_ENCODING);
    head.headers.insert(CONTENT_LENGTH, size.into());
    let state = Some((decoded(), scanner.stream(Mode::Redact), (room, decoder)));
    let frames = stream::try_unfold(state, |state| async move {
        let Some((mut chunks, mut scan, room)) = state else { return Ok::<_, Error>(None) };
        Ok(Some(match chunks.try_next().await? {
            Some(chunk) => (Frame::data(scan.push(&chunk).into()), Some((chunks, scan, room))),
            None => (Frame::data(scan.flush().into()), None),
        }))
    });
    Ok(StreamBody::new(frames).boxed_unsync())
}

async fn gather_coded(source: &mut Source, tally: &Tally) -> Result<Bytes, Refusal> {
    let mut coded = Vec::new();
    while source.size + source.body.size_hint().lower() <= MAX_CODED_BYTES as u64 {
        if !source.has_room(MAX_CODED_BYTES, tally) {
            let why = "this sandbox is sending too many compressed bodies at once";
            return Err(Refusal::new(Fault::Rate, why).retry_after(Duration::from_secs(1)));
        }
        let Some(frame) = source.next(tally, false).await? else { return Ok(coded.into()) };
        coded.extend_from_slice(frame.data_ref().map_or(&[], |data| data));
    }
    Err(too_large("is compressed, and has", MAX_CODED_BYTES as u64))
}

fn too_large(how: &str, most: u64) -> Refusal {
    let why = format!("its body {how} more than {}", bytes(most as f64));
    Refusal::input(StatusCode::PAYLOAD_TOO_LARGE, why)
}
