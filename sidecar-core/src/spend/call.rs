//! One call to a model, from its request to what it used.

use super::answer::{Answer, AnswerReader};
use super::json::JsonReader;
use super::price;
use super::prompt::Prompt;
use super::route::Route;
use crate::config::Price;
use crate::model::{ModelUsage, Spend};

/// The output reserved for a request that sets no bound.
const DEFAULT_MAX_TOKENS: u64 = 4096;
/// The most output reserved, whatever a request asks for.
const MAX_RESERVED_OUTPUT: u64 = 1_000_000;
/// The output charged when none was seen. A provider goes on writing, and bills it, after the client has left.
const UNSEEN_OUTPUT: u64 = 1024;
const UNKNOWN_MODEL: &str = "unknown";

/// A request that may be a call to a model. It holds under 2 KiB, whatever passes through it.
#[derive(Debug)]
pub struct Call {
    route: Route,
    request: JsonReader,
    prompt: Prompt,
    answer: AnswerReader,
    has_failed: bool,
}

impl Call {
    /// Starts a call, if a model that spends tokens could be at this path.
    pub fn of(method: &str, path: &str) -> Option<Self> {
        let route = method.eq_ignore_ascii_case("POST").then(|| Route::of(path))??;
        Some(Self {
            route,
            request: JsonReader::default(),
            prompt: Prompt::default(),
            answer: AnswerReader::default(),
            has_failed: false,
        })
    }

    /// Reads the next piece of the request's decoded body.
    pub fn read_request(&mut self, bytes: &[u8]) {
        self.request.read(bytes, &mut |field| self.prompt.note(field));
    }

    /// Whether the request, as far as it has been read, looks like a model's.
    pub fn is_model(&self) -> bool {
        self.route.is_certain || self.prompt.is_for_model(self.route.model.is_some())
    }

    /// The most that the call is likely to spend.
    pub fn reservation(&self, prices: &[Price]) -> Spend {
        let mut usage = ModelUsage {
            model: self.asked_for().unwrap_or(UNKNOWN_MODEL).to_owned(),
            tokens_in: self.prompt.tokens.max(1),
            tokens_out: self.max_output(),
            ..ModelUsage::default()
        };
        price::charge(&mut usage, None, prices);
        Spend::from(&usage)
    }

    /// Takes the answer's head.
    pub fn begin_answer(&mut self, status: u16, content_type: &str) {
        self.has_failed = status >= 300;
        self.answer = AnswerReader::new(content_type);
    }

    /// Reads the next piece of the answer's decoded body.
    pub fn read_answer(&mut self, bytes: &[u8]) {
        if !self.has_failed {
            self.answer.read(bytes);
        }
    }

    /// What the call used, unless it got an error or was not to a model. Drop a call that was never sent instead.
    pub fn finish(mut self, is_complete: bool, prices: &[Price]) -> Option<ModelUsage> {
        let answer = std::mem::take(&mut self.answer).finish();
        let reports_usage = answer.model.is_some() && answer.counts.input().is_some();
        if self.has_failed || !(self.is_model() || reports_usage) {
            return None;
        }
        let mut usage = self.usage(&answer, is_complete);
        price::charge(&mut usage, self.asked_for(), prices);
        Some(usage)
    }

    fn usage(&self, answer: &Answer, is_complete: bool) -> ModelUsage {
        let Answer { counts, iterations, .. } = answer;
        let (mut sent, mut received) =
            (counts.input().max(iterations.input()), counts.output().max(iterations.output()));
        let mut is_final = answer.is_final || (answer.is_running && is_complete);
        if !self.route.has_output {
            (sent, received, is_final) = (sent.or(counts.total()), Some(0), true);
        }
        let exact = received.filter(|&received| is_final && (received > 0 || sent.is_some()));
        let tokens_in = sent.unwrap_or(self.prompt.tokens.max(1));
        let tokens_out = exact.unwrap_or_else(|| {
            let written = match answer.seen_tokens() {
                0 => self.max_output().min(UNSEEN_OUTPUT),
                seen => seen,
            };
            written.max(received.unwrap_or(0))
        });
        ModelUsage {
            model: answer.model.as_deref().or(self.asked_for()).unwrap_or(UNKNOWN_MODEL).to_owned(),
            tokens_in,
            tokens_out,
            tokens_cached: counts.cached().filter(|&it| it > 0).map(|it| it.min(tokens_in)),
            cost: None,
            estimated: sent.is_none() || exact.is_none(),
        }
    }

    /// A server whose path names the model ignores the body's.
    fn asked_for(&self) -> Option<&str> {
        self.route.model.as_deref().or(self.prompt.model.as_deref())
    }

    fn max_output(&self) -> u64 {
        if !self.route.has_output {
            return 0;
        }
        let each = self.prompt.max_tokens.filter(|&max| max > 0).unwrap_or(DEFAULT_MAX_TOKENS);
        each.saturating_mul(self.prompt.choices.unwrap_or(1).max(1)).min(MAX_RESERVED_OUTPUT)
    }
}
