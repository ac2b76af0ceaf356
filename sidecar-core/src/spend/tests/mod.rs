//! Calls are read whole and in pieces. The answers are written after the types in the providers' Python clients.

mod answers;
mod ledger;
mod requests;

use super::Call;
use crate::config::Price;
use crate::model::ModelUsage;

const CHAT: &str = "/v1/chat/completions";
const ASK: &str =
    r#"{"model":"asked","max_tokens":500,"messages":[{"role":"user","content":"Say hello"}]}"#;

fn call(path: &str, request: &str) -> Call {
    let mut call = Call::of("POST", path).expect(path);
    call.read_request(request.as_bytes());
    call
}

/// The usage in an answer, which must be the same however that is cut.
fn priced(path: &str, answer: &str, is_complete: bool, prices: &[Price]) -> ModelUsage {
    let [whole, cut @ ..] = [usize::MAX, 1, 2, 7].map(|size| {
        let mut call = call(path, ASK);
        let is_stream = answer.starts_with("event:");
        call.begin_answer(200, if is_stream { "text/event-stream; charset=utf-8" } else { "" });
        answer.as_bytes().chunks(size).for_each(|chunk| call.read_answer(chunk));
        call.finish(is_complete, prices).expect("a call to a model")
    });
    assert!(cut.iter().all(|usage| *usage == whole), "{whole:?} {cut:?}");
    whole
}

fn price(model: &str, input: f64, output: f64) -> Price {
    Price { model: model.to_owned(), input, cached_input: input / 10.0, output }
}
