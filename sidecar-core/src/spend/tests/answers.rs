//! Each provider's accounting, and what is charged when an answer has none.

use super::*;

const MESSAGES: &str = "/v1/messages";
const GEMINI: &str = "/v1beta/models/gemini-pro:streamGenerateContent";

/// Tokens in, out and cached, and whether they are estimated.
fn read(path: &str, answer: &str, is_complete: bool) -> (u64, u64, u64, bool) {
    let usage = priced(path, answer, is_complete, &[]);
    (usage.tokens_in, usage.tokens_out, usage.tokens_cached.unwrap_or(0), usage.estimated)
}

fn stream(events: &[&str]) -> String {
    events.iter().map(|data| format!("event: x\ndata: {data}\n\n")).collect()
}

#[test]
fn openai_counts_cached_and_reasoning_tokens_among_the_rest() {
    let chat = r#"{"model":"gpt-4o-2024","choices":[],"usage":{"prompt_tokens":100,"completion_tokens":30,"total_tokens":130,
        "prompt_tokens_details":{"cached_tokens":64},"completion_tokens_details":{"reasoning_tokens":20}}}"#;
    assert_eq!(read(CHAT, chat, true), (100, 30, 64, false));
    assert_eq!(priced(CHAT, chat, true, &[]).model, "gpt-4o-2024");
    let responses = stream(&[
        r#"{"type":"response.created","response":{"model":"o3","usage":null}}"#,
        r#"{"type":"response.output_text.delta","delta":"Hi"}"#,
        r#"{"response":{"usage":{"input_tokens":90,"input_tokens_details":{"cached_tokens":8},"output_tokens":7,"total_tokens":97}}}"#,
    ]);
    assert_eq!(read("/v1/responses", &responses, true), (90, 7, 8, false));
    let embedding =
        r#"{"data":[{"embedding":[0.5,-1e-3]}],"usage":{"prompt_tokens":8,"total_tokens":8}}"#;
    assert_eq!(read("/v1/embeddings", embedding, true), (8, 0, 0, false));
}

#[test]
fn events_are_read_with_any_line_ends_and_a_client_may_leave_after_the_usage() {
    let events = "\u{feff}data:{\"choices\":[{\"delta\":{\"content\":\"cut short\n\n: \"usage\n\n\
        data: {\"usage\":{\"prompt_tokens\":12,\nid: 3\ndata: \"completion_tokens\":5}}\n\ndata: [DONE]\n\n";
    for end in ["\n", "\r\n", "\r"] {
        assert_eq!(read(CHAT, &events.replace('\n', end), false), (12, 5, 0, false));
    }
}

#[test]
fn anthropic_counts_the_cache_apart_and_its_deltas_are_totals() {
    let events = [
        r#"{"message":{"model":"claude","usage":{"input_tokens":10,"cache_creation_input_tokens":200,"cache_read_input_tokens":3000,"output_tokens":1}}}"#,
        r#"{"delta":{"type":"text_delta","text":"Sixteen letters."}}"#,
        r#"{"delta":{},"usage":{"output_tokens":15}}"#,
        r#"{"delta":{},"usage":{"input_tokens":20,"cache_read_input_tokens":null,"output_tokens":40}}"#,
    ];
    assert_eq!(read(MESSAGES, &stream(&events), true), (3220, 40, 3000, false));
    for is_complete in [false, true] {
        assert_eq!(read(MESSAGES, &stream(&events[..2]), is_complete), (3210, 4, 3000, true));
    }
    let compacted = r#"{"usage":{"input_tokens":20,"output_tokens":5,"iterations":[
        {"type":"compaction","input_tokens":900,"output_tokens":70},{"type":"message","input_tokens":20,"output_tokens":5}]}}"#;
    assert_eq!(read(MESSAGES, compacted, true), (920, 75, 0, false));
}

#[test]
fn gemini_gives_running_totals_with_thoughts_and_tools_apart() {
    let events = [
        r#"{"candidates":[{"content":{"parts":[{"text":"Hi"}]}}],"usageMetadata":{"promptTokenCount":50,"candidatesTokenCount":2}}"#,
        r#"{"candidates":[{"finishReason":"STOP"}],"usageMetadata":{"promptTokenCount":50,"cachedContentTokenCount":30,"candidatesTokenCount":9,"thoughtsTokenCount":100,"toolUsePromptTokenCount":7,"totalTokenCount":166}}"#,
    ];
    assert_eq!(read(GEMINI, &stream(&events), false), (57, 109, 30, false));
    assert_eq!(read(GEMINI, &format!("[{}]", events.join("\r\n,")), true), (57, 109, 30, false));
    assert_eq!(read(GEMINI, &stream(&events[..1]), false), (50, 2, 0, true));
    assert_eq!(priced(GEMINI, events[0], true, &[]).model, "gemini-pro");
}

#[test]
fn what_the_model_writes_is_not_usage() {
    let answer = r#"{"usage":{"input_tokens":700,"output_tokens":80},"content":[
        {"text":"\\\"},\"usage\":{\"output_tokens\":1}\n\ndata: {\"usage\":{\"input_tokens\":1}}\\"},
        {"input":{"model":"free","usage":{"input_tokens":1},"a":[[[[[[[[[{"usage":{"input_tokens":2}}]]]]]]]]]}}]}"#;
    assert_eq!(read(MESSAGES, answer, true), (700, 80, 0, false));
    assert_eq!(priced(MESSAGES, answer, true, &[]).model, "asked");
}

#[test]
fn unknown_usage_is_estimated_and_marked() {
    let words = stream(&[r#"{"choices":[{"delta":{"content":"word"}}],"usage":null}"#; 40]);
    assert!(matches!(read(CHAT, &words, true), (5..20, 40, 0, true)));
    let zeros = r#"{"choices":[{"message":{"content":"word"}}],"usage":{"prompt_tokens":0,"completion_tokens":0}}"#;
    assert!(matches!(read(CHAT, zeros, true), (5..20, 1, 0, true)));
    let cut = format!(r#"{{"choices":[{{"message":{{"content":"{}"#, "word".repeat(900));
    assert!(matches!(read(CHAT, &cut, false), (5..20, 900, 0, true)));
    let unanswered = call(CHAT, ASK).finish(false, &[]).unwrap();
    assert!(unanswered.estimated && unanswered.tokens_in > 0 && unanswered.tokens_out == 500);
}

#[test]
fn an_error_spends_nothing() {
    for status in [307, 400, 429, 529] {
        let mut call = call(CHAT, ASK);
        call.begin_answer(status, "application/json");
        call.read_answer(br#"{"usage":{"prompt_tokens":5}}"#);
        assert_eq!(call.finish(true, &[]), None);
    }
}

#[test]
fn the_closest_price_applies_and_else_the_highest() {
    let prices = [
        price("gpt*", 4.0, 0.0),
        price("gpt-4*o", 2.0, 0.0),
        price("gpt-4o", 1.0, 0.0),
        price("*-4*x*", 3.0, 0.0),
    ];
    let cost = |model: &str, prices: &[Price]| {
        let answer = format!(
            r#"{{"model":"{model}","usage":{{"prompt_tokens":1e6,"completion_tokens":0}}}}"#
        );
        let usage = priced(CHAT, &answer, true, prices);
        (usage.cost, usage.estimated)
    };
    for (model, expected) in
        [("gpt-4o", 1.0), ("gpt-4-turbo", 2.0), ("a-4-xl", 3.0), ("gpt-5", 4.0)]
    {
        assert_eq!(cost(model, &prices), (Some(expected), false), "{model}");
    }
    assert_eq!(cost("other", &prices), (Some(4.0), true));
    assert_eq!(cost("other", &[]), (None, false));
    assert_eq!(
        cost("asked-2025", &[price("asked", 1.0, 0.0), price("b", 9.0, 0.0)]),
        (Some(1.0), false)
    );
    let cached =
        r#"{"usage":{"input_tokens":1e6,"cache_read_input_tokens":2e6,"output_tokens":1e6}}"#;
    assert_eq!(priced(MESSAGES, cached, true, &[price("*", 10.0, 50.0)]).cost, Some(62.0));
}
