//! What a request's body says of the call: its model, its size, and how much it asks for.

use super::json::{Field, Text, Value};
use super::key::Key;

/// About what providers charge for a large image.
const MEDIA_TOKENS: u64 = 1600;

#[derive(Debug, Default)]
pub struct Prompt {
    pub model: Option<String>,
    /// The most tokens in one answer.
    pub max_tokens: Option<u64>,
    /// How many answers.
    pub choices: Option<u64>,
    /// An estimate of the tokens sent.
    pub tokens: u64,
    has_input: bool,
    /// A stored prompt brings its own model and input.
    is_stored: bool,
}

impl Prompt {
    pub fn note(&mut self, Field { path, key, value }: Field<'_>) {
        match (path, &value) {
            ([Key::Model], Value::String(text)) => self.model = text.name(),
            ([Key::Input | Key::Prompt], _) => self.has_input = true,
            ([Key::Prompt, Key::Id], Value::String(_)) => self.is_stored = true,
            ([Key::MaxTokens] | [Key::GenerationConfig, Key::MaxTokens], _) => {
                self.max_tokens = self.max_tokens.max(value.count());
            }
            ([Key::Choices] | [Key::GenerationConfig, Key::Choices], _) => {
                self.choices = self.choices.max(value.count());
            }
            _ => {}
        }
        self.tokens += match value {
            Value::String(text) if key == Key::Media && is_encoded(&text) => {
                text.tokens().min(MEDIA_TOKENS)
            }
            Value::String(text) => text.tokens(),
            // A prompt may be a list of token numbers.
            Value::Literal(_) | Value::Container => 1,
        };
    }

    /// Whether the body looks like a model's. Where the path names the model, the body need not.
    pub fn is_for_model(&self, path_names_model: bool) -> bool {
        let names_model = path_names_model || self.model.is_some();
        self.is_stored || (self.has_input && (names_model || self.max_tokens.is_some()))
    }
}

/// Anthropic's plain-text documents have the same key as its images.
fn is_encoded(text: &Text<'_>) -> bool {
    text.head.iter().all(u8::is_ascii_graphic)
}
