//! The JSON keys that matter in a model's requests and answers.

/// What a key means. Providers' different names for one thing share a variant.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Key {
    /// An array's item, which has no key.
    Item,
    /// A key that does not matter.
    #[default]
    Other,
    Model,
    /// What the model is given, or a tool's arguments.
    Input,
    /// A prompt's text, or a reference to a stored one.
    Prompt,
    Id,
    MaxTokens,
    /// How many answers are wanted.
    Choices,
    GenerationConfig,
    /// An image, a sound, a file or a signature, usually in base64.
    Media,
    /// What a model wrote.
    Text,
    Delta,
    Message,
    Response,
    FinishReason,
    Usage,
    /// Gemini's usage, which every event repeats as it stands.
    RunningUsage,
    InputDetails,
    Iterations,
    Count(Count),
}

/// A figure in a usage object.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Count {
    /// Tokens sent, cached ones among them.
    Prompt,
    /// Tokens sent, apart from any `CacheRead` and `CacheWrite`.
    Input,
    CacheRead,
    CacheWrite,
    /// The part of `Prompt` or `Input` that was read from the cache.
    Cached,
    /// The results of Gemini's own tools, apart from `Prompt`.
    ToolUse,
    Output,
    /// Gemini's reasoning, apart from `Output`.
    Thoughts,
    Total,
}

impl Count {
    /// How many there are.
    pub const KINDS: usize = Self::Total as usize + 1;
}

impl Key {
    /// Case and underscores are ignored: Gemini takes both spellings, and servers written in Go take any case.
    pub fn of(name: &[u8]) -> Self {
        let mut plain = [0; 32];
        let letters = name.iter().filter(|&&byte| byte != b'_');
        let length = plain.iter_mut().zip(letters).map(|(to, from)| *to = *from).count();
        plain.make_ascii_lowercase();
        match &plain[..length] {
            b"model" | b"modelversion" => Self::Model,
            b"messages" | b"input" | b"contents" | b"args" => Self::Input,
            b"previousresponseid" | b"conversation" | b"instructions" => Self::Input,
            b"prompt" => Self::Prompt,
            b"id" => Self::Id,
            b"maxtokens" | b"maxcompletiontokens" | b"maxoutputtokens" => Self::MaxTokens,
            b"n" | b"candidatecount" => Self::Choices,
            b"generationconfig" => Self::GenerationConfig,
            b"data" | b"url" | b"imageurl" | b"images" | b"filedata" | b"result" => Self::Media,
            b"signature" | b"thoughtsignature" | b"encryptedcontent" => Self::Media,
            b"content" | b"text" | b"refusal" | b"arguments" | b"partialjson" => Self::Text,
            b"thinking" | b"reasoning" | b"reasoningcontent" => Self::Text,
            b"delta" => Self::Delta,
            b"message" => Self::Message,
            b"response" => Self::Response,
            b"finishreason" => Self::FinishReason,
            b"usage" => Self::Usage,
            b"usagemetadata" => Self::RunningUsage,
            b"prompttokensdetails" | b"inputtokensdetails" => Self::InputDetails,
            b"iterations" => Self::Iterations,
            b"prompttokens" | b"prompttokencount" => Self::Count(Count::Prompt),
            b"inputtokens" => Self::Count(Count::Input),
            b"cachereadinputtokens" => Self::Count(Count::CacheRead),
            b"cachecreationinputtokens" => Self::Count(Count::CacheWrite),
            b"cachedtokens" | b"cachedcontenttokencount" => Self::Count(Count::Cached),
            b"tooluseprompttokencount" => Self::Count(Count::ToolUse),
            b"completiontokens" | b"outputtokens" => Self::Count(Count::Output),
            b"candidatestokencount" => Self::Count(Count::Output),
            b"thoughtstokencount" => Self::Count(Count::Thoughts),
            b"totaltokens" | b"totaltokencount" => Self::Count(Count::Total),
            _ => Self::Other,
        }
    }
}
