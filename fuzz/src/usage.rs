//! Calls to models. An input is a path, a request's body and an answer's, with a zero byte after each of the first two.

use sidecar_core::config::Price;
use sidecar_core::model::{ModelUsage, Spend};
use sidecar_core::spend::Call;

const REQUEST: &str = r#"{"model":"gpt-4\u006f","max_tokens":9,"n":2,"messages":[{"content":"hi \"","url":"data:QUJD"}]}"#;

pub fn seeds() -> Vec<Vec<u8>> {
    let calls = [
        (
            "/v1/chat/completions",
            r#"{"model":"gpt-4o","choices":[{"message":{"content":"a"}}],"usage":{"prompt_tokens":9,"completion_tokens":2,"total_tokens":11,"prompt_tokens_details":{"cached_tokens":4}}}"#,
        ),
        (
            "/openai/deployments/d/%72esponses",
            "data: {\"delta\":\"a\"}\r\rdata: {\"response\":{\"usage\":\rdata: {\"input_tokens\":9,\"output_tokens\":2}}}\r\r",
        ),
        (
            "/v1/messages",
            "event: a\r\ndata: {\"message\":{\"usage\":{\"input_tokens\":9,\"cache_read_input_tokens\":5}}}\r\n\r\n\
             data: {\"usage\":{\"output_tokens\":2,\"iterations\":[{\"input_tokens\":30}]}}\n\n",
        ),
        (
            "/v1beta/models/g:streamGenerateContent",
            r#"[{"candidates":[{"finishReason":"STOP"}],"usageMetadata":{"promptTokenCount":9,"thoughtsTokenCount":2}}]"#,
        ),
        ("/v1/embeddings", r#"{"data":[{"embedding":[0.5,-1e-3]}],"usage":{"total_tokens":8}}"#),
    ];
    calls.map(|(path, answer)| [path, REQUEST, answer].join("\0").into_bytes()).into()
}

fn read(input: &[u8], size: usize) -> Option<(Spend, ModelUsage)> {
    let prices = [Price { model: "g*4*".into(), input: 2.5, cached_input: 1.25, output: 10.0 }];
    let mut parts = input.splitn(3, |&byte| byte == 0);
    let mut call = Call::of("POST", &String::from_utf8_lossy(parts.next()?))?;
    parts.next()?.chunks(size).for_each(|chunk| call.read_request(chunk));
    let reserved = call.reservation(&prices);
    call.begin_answer(200, "");
    parts.next()?.chunks(size).for_each(|chunk| call.read_answer(chunk));
    Some((reserved, call.finish(input.len().is_multiple_of(2), &prices)?))
}

/// Text that a model writes leaves the usage before it as it is.
fn check_as_output(input: &[u8]) {
    let text = serde_json::json!(String::from_utf8_lossy(input));
    let answer = format!(
        r#"{{"usage":{{"input_tokens":7,"output_tokens":3}},"content":[{{"text":{text}}}]}}"#
    );
    let (_, usage) = read(format!("/messages\0{REQUEST}\0{answer}").as_bytes(), 64).unwrap();
    assert_eq!((&*usage.model, usage.tokens_in, usage.tokens_out), ("gpt-4o", 7, 3));
}

pub fn check(input: &[u8]) -> bool {
    check_as_output(input);
    let whole = read(input, usize::MAX);
    for size in [1, 2 + input.len() % 13] {
        assert_eq!(read(input, size), whole, "in pieces of {size}");
    }
    let Some((reserved, usage)) = whole else { return false };
    assert!(reserved.tokens > 0 && usage.tokens_in > 0);
    assert!(usage.tokens_cached <= Some(usage.tokens_in));
    assert!(usage.cost.is_some_and(|cost| cost.is_finite() && cost > 0.0));
    assert!((1..=100).contains(&usage.model.len()) && !usage.model.contains(char::is_control));
    true
}
