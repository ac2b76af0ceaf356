//! Which paths lead to a model, on any host and under any prefix.

use percent_encoding::percent_decode_str;

use super::json::model_name;

/// What a request's path says of it.
#[derive(Debug)]
pub struct Route {
    /// Whether only models have such a path. An ordinary app may have `/messages`.
    pub is_certain: bool,
    /// Whether the model writes tokens, which an embedding model does not.
    pub has_output: bool,
    /// The model or the Azure deployment that the path names.
    pub model: Option<String>,
}

impl Route {
    /// Reads the path as the most lenient server would, so that no spelling escapes the budget.
    pub fn of(path: &str) -> Option<Self> {
        let path = path.split(['?', '#']).next().unwrap_or_default();
        let path = percent_decode_str(path).decode_utf8_lossy();
        let mut segments = Vec::new();
        for segment in path.split(['/', '\\']) {
            match segment.split(';').next().unwrap_or_default().trim() {
                "" | "." => {}
                ".." => drop(segments.pop()),
                segment => segments.push(segment),
            }
        }
        let last = segments.pop()?;
        match last.rsplit_once(':') {
            Some((model, method)) => Self::of_google(model, method),
            None => Self::of_segments(&segments, last),
        }
    }

    fn of_google(model: &str, method: &str) -> Option<Self> {
        let (is_certain, has_output) = match &*method.to_ascii_lowercase() {
            "generatecontent" | "streamgeneratecontent" => (true, true),
            "embedcontent" | "batchembedcontents" => (true, false),
            "rawpredict" | "streamrawpredict" if model != "count-tokens" => (false, true),
            _ => return None,
        };
        Some(Self { is_certain, has_output, model: model_name(model) })
    }

    fn of_segments(before: &[&str], last: &str) -> Option<Self> {
        let follows = |name| before.last().is_some_and(|it| it.eq_ignore_ascii_case(name));
        let (is_certain, has_output) = match &*last.to_ascii_lowercase() {
            "completions" => (follows("chat"), true),
            "responses" | "messages" => (false, true),
            "compact" if follows("responses") => (false, true),
            "embeddings" => (false, false),
            _ => return None,
        };
        let model = before.windows(3).find_map(|three| {
            let is_azure = three[0].eq_ignore_ascii_case("openai")
                && three[1].eq_ignore_ascii_case("deployments");
            is_azure.then(|| model_name(three[2]))?
        });
        Some(Self { is_certain, has_output, model })
    }
}
