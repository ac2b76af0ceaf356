//! Passes an answer on as it comes, filtered and read for its usage.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures_util::TryStreamExt;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Body as _, Bytes, Frame, Incoming, SizeHint};
use hyper::ext::ReasonPhrase;
use hyper::header::{CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, TRANSFER_ENCODING};
use hyper::{Response, StatusCode};
use sidecar_core::model::Fault;
use sidecar_scan::{Events, Found, Mode, Stream};
use tokio_util::io::{ReaderStream, StreamReader};

use super::coding::Coding;
use super::tally::Tally;
use super::{head, stored};
use crate::gateway::refusal::Refusal;
use crate::gateway::upstream::{self, Body, Error};

const DECODE_STEP_BYTES: usize = 8 << 10;

/// The answer for the client. A compressed one that has to be read is passed on decoded, if the client `decodes` too.
pub async fn filter(
    answer: Response<Incoming>,
    decodes: bool,
    tally: Arc<Tally>,
) -> Result<Response<Body>, Refusal> {
    let (mut head, body) = answer.into_parts();
    let mut body = upstream::until_close(&head, body);
    let (scanner, mut found) = (tally.answer_scanner(), Found::new());
    let content_type = head.headers.get(CONTENT_TYPE).and_then(|it| it.to_str().ok());
    let content_type = content_type.unwrap_or_default().to_ascii_lowercase();
    tally.begin_answer(head.status, &content_type);

    let filter = (!scanner.is_idle()).then(|| {
        head::scan_headers(&mut head.headers, scanner, Mode::Redact, &mut found, |_, _, _| false);
        let reason = head.extensions.get::<ReasonPhrase>();
        if reason.is_some_and(|reason| !scanner.find(reason.as_bytes()).is_empty()) {
            head.extensions.remove::<ReasonPhrase>();
        }
        match content_type.starts_with("text/event-stream") {
            true => Filter::Events(scanner.events(Mode::Redact)),
            false => Filter::Bytes(scanner.stream(Mode::Redact)),
        }
    });
    tally.filtered(&found);

    let is_chunked =
        |it: &hyper::header::HeaderValue| it.as_bytes().eq_ignore_ascii_case(b"chunked");
    let has_plain_framing = head.headers.get_all(TRANSFER_ENCODING).iter().all(is_chunked);
    let is_read = (filter.is_some() || tally.may_spend()) && !body.is_end_stream();
    match Coding::of(&head.headers).filter(|_| has_plain_framing) {
        // A part of a compressed file cannot be decoded.
        Some(_) if head.status == StatusCode::PARTIAL_CONTENT => {}
        None if is_read && filter.is_some() => {
            let why = "the server's answer has an encoding that cannot be filtered";
            return Err(Refusal::new(Fault::Upstream, why));
        }
        Some(coding) if is_read && coding != Coding::Identity => {
            let is_file = !decodes && !tally.may_spend();
            if !(is_file && Box::pin(stored::is_clean(&mut body, coding, &tally)).await?) {
                head.headers.remove(CONTENT_ENCODING);
                head.headers.remove(CONTENT_LENGTH);
                let coded = StreamReader::new(body.map_err(io::Error::other).into_data_stream());
                let decoded = ReaderStream::with_capacity(coding.decode(coded), DECODE_STEP_BYTES);
                body =
                    StreamBody::new(decoded.map_ok(Frame::data).map_err(Into::into)).boxed_unsync();
            }
        }
        _ => {}
    }
    let mut answer = Answer { body, filter, last: None, tally: Some(tally) };
    if answer.body.is_end_stream() {
        answer.finish();
    }
    Ok(Response::from_parts(head, answer.boxed_unsync()))
}

enum Filter {
    Bytes(Stream),
    Events(Events),
}

impl Filter {
    /// What may go on, with `bytes` added. `is_last` lets all go.
    fn pass(&mut self, bytes: &[u8], is_last: bool, tally: &Tally) -> Bytes {
        macro_rules! pass {
            ($scan:expr) => {{
                let mut passed = $scan.push(bytes);
                passed.extend(is_last.then(|| $scan.flush()).unwrap_or_default());
                tally.filtered(&$scan.take_found());
                passed.into()
            }};
        }
        match self {
            Self::Bytes(scan) => pass!(scan),
            Self::Events(scan) => pass!(scan),
        }
    }
}

struct Answer {
    body: Body,
    filter: Option<Filter>,
    /// The trailers, which follow what the filter held.
    last: Option<Frame<Bytes>>,
    /// `None` once the server has finished. The budget is thus settled before the client can send its next call.
    tally: Option<Arc<Tally>>,
}

impl Answer {
    fn finish(&mut self) {
        self.tally.take().inspect(|tally| tally.note(|record| record.aborted = false));
    }
}

impl hyper::body::Body for Answer {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        let answer = self.get_mut();
        while let Some(tally) = &answer.tally {
            let frame = ready!(Pin::new(&mut answer.body).poll_frame(context)).transpose()?;
            let (mut data, is_last) = match frame.map(Frame::into_data) {
                Some(Ok(data)) => (data, answer.body.is_end_stream()),
                Some(Err(mut frame)) => {
                    let (scanner, mut found) = (tally.answer_scanner(), Found::new());
                    if let Some(trailers) = frame.trailers_mut() {
                        head::scan_headers(
                            trailers,
                            scanner,
                            Mode::Redact,
                            &mut found,
                            |_, _, _| false,
                        );
                    }
                    tally.filtered(&found);
                    answer.last = Some(frame);
                    (Bytes::new(), true)
                }
                None => (Bytes::new(), true),
            };
            tally.note(|record| record.bytes_in += data.len() as u64);
            if let Some(filter) = &mut answer.filter {
                data = filter.pass(&data, is_last, tally);
            }
            // After the filter, since the model's name goes into the log.
            tally.read_answer(&data);
            if is_last {
                answer.finish();
            }
            if !data.is_empty() {
                return Poll::Ready(Some(Ok(Frame::data(data))));
            }
        }
        Poll::Ready(answer.last.take().map(Ok))
    }

    fn is_end_stream(&self) -> bool {
        self.tally.is_none() && self.last.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        if self.is_end_stream() { SizeHint::with_exact(0) } else { SizeHint::default() }
    }
}
