//! Reads an answer, streamed or not, for its model, its usage and the size of its text.

use super::events::{EventReader, Piece};
use super::json::{Field, JsonReader, Value};
use super::key::Key;
use super::usage::Counts;

const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

/// What an answer has said so far.
#[derive(Debug, Default)]
pub struct Answer {
    pub model: Option<String>,
    pub counts: Counts,
    /// The sums over Anthropic's `iterations`, which alone include the compaction of a context.
    pub iterations: Counts,
    /// Whether the counts are known to cover all of the output.
    pub is_final: bool,
    /// Whether they cover the output so far, and so all of it once the answer is complete.
    pub is_running: bool,
    text_tokens: u64,
    delta_tokens: u64,
}

impl Answer {
    /// An estimate of the tokens that were seen written.
    pub fn seen_tokens(&self) -> u64 {
        // OpenAI's responses stream their text as deltas, then repeat it whole several times.
        if self.delta_tokens > 0 { self.delta_tokens } else { self.text_tokens }
    }

    /// Only fields at the top of a document count, because the model writes those further down, such as a tool's arguments.
    fn note(&mut self, Field { path, key, value }: Field<'_>) {
        let path = path.strip_prefix(&[Key::Item]).unwrap_or(path);
        let (is_start, inner) = match path {
            [Key::Message, inner @ ..] => (true, inner),
            [Key::Response, inner @ ..] => (false, inner),
            _ => (false, path),
        };
        match (inner, &value) {
            ([Key::Model], Value::String(text)) => self.model = text.name().or(self.model.take()),
            ([Key::Usage, figure @ ..], _) => {
                self.is_final |= self.count(figure, &value) && !is_start
            }
            ([Key::RunningUsage, figure @ ..], _) => self.is_running |= self.count(figure, &value),
            ([_, Key::Item, Key::FinishReason], Value::String(_)) => {
                self.is_final |= self.is_running
            }
            ([Key::Delta], Value::String(text)) => self.delta_tokens += text.tokens(),
            (_, Value::String(text)) if key == Key::Text || is_argument(inner) => {
                self.text_tokens += text.tokens();
            }
            _ => {}
        }
    }

    /// Takes a field of a usage object, and says whether it was a count.
    fn count(&mut self, path: &[Key], value: &Value<'_>) -> bool {
        use super::key::Count::Cached;
        match (path, value.count()) {
            (
                &[Key::Count(kind)] | &[Key::InputDetails, Key::Count(kind @ Cached)],
                Some(count),
            ) => {
                self.counts.set(kind, count);
                return true;
            }
            (&[Key::Iterations, Key::Item, Key::Count(kind)], Some(count)) => {
                self.iterations.add(kind, count);
            }
            ([Key::Iterations], _) => self.iterations = Counts::default(),
            _ => {}
        }
        false
    }
}

fn is_argument(path: &[Key]) -> bool {
    path.iter().skip(1).any(|&key| key == Key::Input)
}

#[derive(Debug, Default)]
enum Format {
    /// The first byte will tell, since servers label streams carelessly.
    #[default]
    Unknown,
    Json,
    Events(EventReader),
}

/// Reads an answer's body.
#[derive(Debug, Default)]
pub struct AnswerReader {
    is_labelled_events: bool,
    format: Format,
    json: JsonReader,
    answer: Answer,
}

impl AnswerReader {
    pub fn new(content_type: &str) -> Self {
        let media_type = content_type.split(';').next().unwrap_or_default().trim();
        let is_labelled_events = media_type.eq_ignore_ascii_case("text/event-stream");
        Self { is_labelled_events, ..Self::default() }
    }

    pub fn read(&mut self, mut bytes: &[u8]) {
        if matches!(self.format, Format::Unknown) {
            let is_blank =
                |byte: &&u8| byte.is_ascii_whitespace() || BYTE_ORDER_MARK.contains(byte);
            bytes = &bytes[bytes.iter().take_while(is_blank).count()..];
            self.format = match bytes.first() {
                None => Format::Unknown,
                Some(b'{' | b'[') if !self.is_labelled_events => Format::Json,
                Some(_) => Format::Events(EventReader::default()),
            };
        }
        let Self { format, json, answer, .. } = self;
        let mut note = |field: Field<'_>| answer.note(field);
        match format {
            Format::Unknown => {}
            Format::Json => json.read(bytes, &mut note),
            Format::Events(events) => events.read(bytes, &mut |piece| match piece {
                Piece::Data(data) => json.read(data, &mut note),
                Piece::EndOfEvent => json.reset(),
            }),
        }
    }

    pub fn finish(mut self) -> Answer {
        self.json.finish(&mut |field| self.answer.note(field));
        self.answer
    }
}
