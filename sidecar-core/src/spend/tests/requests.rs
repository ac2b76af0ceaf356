//! Which requests are calls to models, and what is reserved for them.

use super::*;

#[test]
fn calls_are_known_by_their_path_however_it_is_spelled() {
    for path in [
        "/proxy/v1/chat/completions/",
        "//v1/Chat/%63ompletions;x?a=/b",
        "/v1/messages/count_tokens/..",
        "/v1%2Fresponses/.",
        "/openai/deployments/prod/embeddings",
        "/v1beta/models/gemini-pro%3AgenerateContent",
        "/v1/projects/p/locations/l/publishers/anthropic/models/claude@1:streamRawPredict",
    ] {
        assert!(call(path, ASK).is_model(), "{path}");
    }
    for path in [
        "/v1/messages/count_tokens",
        "/v1/models/g:countTokens",
        "/m/count-tokens:rawPredict",
        "/v1/responses/r/cancel",
        "/",
    ] {
        assert!(Call::of("POST", path).is_none(), "{path}");
    }
    assert!(Call::of("GET", CHAT).is_none());
}

#[test]
fn an_ordinary_app_is_not_billed() {
    for body in [
        r#"{"text":"hi","car":{"model":"T","input":1}}"#,
        r#"{"model":"T"}"#,
        r#"{"messages":["hi"]}"#,
        "model=a",
    ] {
        let mut call = call("/api/messages", body);
        assert!(!call.is_model(), "{body}");
        call.begin_answer(200, "application/json");
        call.read_answer(br#"{"ok":true}"#);
        assert_eq!(call.finish(true, &[]), None);
    }
    assert!(call("/v1/responses", r#"{"\u0069nput":"hi","mod\u0065l":"o3"}"#).is_model());
    assert!(call("/v1/responses", r#"{"prompt":{"id":"pmpt_1"}}"#).is_model());
}

#[test]
fn a_reservation_covers_the_text_and_the_longest_answer_but_not_an_image_s_bytes() {
    let reserved = |part: String| {
        let body = format!(
            r#"{{"messages":[{{"content":[{part}]}}],"model":"m","max_tokens":1000,"n":2}}"#
        );
        call(CHAT, &body).reservation(&[price("m", 1.0, 1.0)])
    };
    let text = reserved(format!(r#"{{"source":{{"data":"{}"}}}}"#, "the ".repeat(50_000)));
    assert!((52_000..52_050).contains(&text.tokens), "{text:?}");
    assert_eq!(text.cost, text.tokens as f64 / 1e6);
    let image =
        format!(r#"{{"image_url":{{"url":"data:image/png;base64,{}"}}}}"#, "QUJD".repeat(1 << 20));
    assert!((3000..4000).contains(&reserved(image).tokens));
}

#[test]
fn a_model_s_name_is_short_and_visible() {
    let name = |model: &str| {
        call(CHAT, &format!(r#"{{"model":"{model}"}}"#)).finish(false, &[]).unwrap().model
    };
    assert_eq!(name(r"meta\/llama\u001b[2J\n\u202e"), "meta/llama?[2J??");
    assert_eq!(name(&"m".repeat(100_000)).len(), 100);
    assert_eq!(name(""), "unknown");
}
