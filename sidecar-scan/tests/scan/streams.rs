//! Secrets that are split over chunks, events and messages.

use fastrand::Rng;
use serde_json::{Value, json};
use sidecar_scan::{Found, Mode, Options};

use crate::encodings::{ENCODINGS, KNOWN, assert_same_structure, secrets};
use crate::samples::{Sample, made};
use crate::{filler, once, personal, redacted, scanner, scanner_with};

fn cut<'a>(mut text: &'a [u8], most: usize, random: &mut Rng) -> Vec<&'a [u8]> {
    let next = || text.split_off(..random.usize(1..=most).min(text.len()));
    std::iter::from_fn(next).take_while(|chunk| !chunk.is_empty()).collect()
}

/// The longest run of bytes that `result` has kept, of those that `whole` overwrote.
fn longest_leak(text: &str, whole: &str, result: &str) -> usize {
    let bytes = text.bytes().zip(whole.bytes()).zip(result.bytes());
    let leaks: Vec<bool> = bytes.map(|((was, whole), now)| was != whole && was == now).collect();
    leaks.split(|leaks| !leaks).map(<[bool]>::len).max().unwrap_or(0)
}

#[test]
fn chunking_changes_nothing_that_is_found() {
    let scanner = scanner_with(&Options { keys: true, ..personal() }, &KNOWN);
    let mut random = Rng::with_seed(5);
    for Sample { text, .. } in secrets(&mut random) {
        for encode in ENCODINGS {
            let words = "some words, ".repeat(random.usize(..40));
            let text = encode(&format!("{words}{text} é jo@example.org {words}{text}"));
            let (whole, expected) = redacted(&scanner, &text);
            let mode = if random.u8(..8) == 0 { Mode::Report } else { Mode::Redact };
            let (mut stream, mut result) = (scanner.stream(mode), Vec::new());
            for chunk in cut(text.as_bytes(), [3, 40, 500][random.usize(..3)], &mut random) {
                result.extend(stream.push(chunk));
            }
            result.extend(stream.flush());
            let result = String::from_utf8(result).unwrap();
            assert_eq!((stream.take_found(), result.len()), (expected, text.len()), "{text}");
            assert_same_structure(&text, &result);
            match mode {
                Mode::Report => assert_eq!(result, text),
                Mode::Redact => assert_eq!(redacted(&scanner, &result).1, Found::new(), "{whole}"),
            }
        }
    }
}

#[test]
fn only_a_prefix_passes_unheld() {
    let scanner = scanner(&KNOWN);
    for Sample { kind, text, .. } in secrets(&mut Rng::with_seed(6)) {
        let mut stream = scanner.stream(Mode::Redact);
        let mut result: Vec<u8> = text.bytes().flat_map(|byte| stream.push(&[byte])).collect();
        result.extend(stream.flush());
        let result = String::from_utf8(result).unwrap();
        let leak = longest_leak(&text, &redacted(&scanner, &text).0, &result);
        assert!(leak <= if kind == "known" { 3 } else { 24 }, "{result}");
        assert_eq!(stream.take_found(), once(kind));
    }
}

#[test]
fn ordinary_chunks_pass_at_once() {
    let scanner = scanner(&KNOWN);
    let (mut stream, mut events) = (scanner.stream(Mode::Redact), scanner.events(Mode::Redact));
    let mut messages = scanner.messages(Mode::Redact);
    let json = "data: {\"id\":\"sk-1\",\"text\":\"the task-\"}\n\n";
    for chunk in ["data: hello\n\n", json, "chunk-1", "100%", " see https://example.com", "hun"] {
        assert_eq!(stream.push(chunk.as_bytes()), chunk.as_bytes());
        assert_eq!(events.push(chunk.as_bytes()), chunk.as_bytes());
        assert_eq!(messages.push(chunk.into()), [chunk.as_bytes()]);
        assert!(!stream.is_holding() && !events.is_holding() && !messages.is_holding());
    }
}

#[test]
fn the_rest_of_a_secret_is_overwritten_after_a_flush() {
    let key = made("ghp_{a36}", &mut Rng::with_seed(7));
    for secret in [&key, KNOWN[3]] {
        for at in 5..secret.len() {
            let mut stream = scanner(&KNOWN).stream(Mode::Redact);
            let (first, rest) = secret.split_at(at);
            assert!(stream.push(first.as_bytes()).is_empty() && stream.is_holding());
            assert_eq!(stream.flush().len(), at);
            let result = stream.push(format!("{rest} ok.").as_bytes());
            assert_eq!(String::from_utf8(result).unwrap(), filler(rest) + " ok.");
            assert_eq!(stream.take_found().values().sum::<u64>(), 1);
        }
    }
}

#[test]
fn what_is_held_is_bounded() {
    let scanner = scanner(&[]);
    for (start, endless) in
        [("eyJ", "aB"), ("ghp_a", "\\"), ("PRIVATE KEY-----", " "), ("", "eyJ.")]
    {
        let (mut stream, chunk) = (scanner.stream(Mode::Redact), endless.repeat(500));
        let mut held = start.len() - stream.push(start.as_bytes()).len();
        for _ in 0..400 {
            held = held + chunk.len() - stream.push(chunk.as_bytes()).len();
            assert!(held <= 80 << 10, "{start}{endless}");
        }
    }
    let (mut events, ping) = (scanner.events(Mode::Redact), b"event: ping\ndata: {}\n\n");
    events.push(b"data: {\"text\": \"ghp_a\"}\n\n");
    assert!(events.is_holding());
    (0..32).for_each(|_| _ = events.push(ping));
    assert!(!events.is_holding());
}

type Wrap = fn(&str) -> Value;

/// How OpenAI's two APIs, Anthropic's and Gemini's wrap a piece of text, and where it is in that.
const PROVIDERS: [(Wrap, &str); 4] = [
    (
        |text| json!({"id": "c-1", "choices": [{"index": 0, "delta": {"content": text}}], "obfuscation": "sk-a"}),
        "/choices/0/delta/content",
    ),
    (|text| json!({"type": "response.output_text.delta", "item_id": "m", "delta": text}), "/delta"),
    (|text| json!({"index": 0, "delta": {"type": "text_delta", "text": text}}), "/delta/text"),
    (
        |text| json!({"candidates": [{"content": {"parts": [{"text": text}], "role": "model"}}]}),
        "/candidates/0/content/parts/0/text",
    ),
];

#[test]
fn a_secret_streamed_a_few_characters_at_a_time_is_found() {
    let (scanner, mut random) = (scanner(&KNOWN), Rng::with_seed(8));
    for (number, Sample { kind, text, .. }) in secrets(&mut random).into_iter().enumerate() {
        let (wrap, pointer) = PROVIDERS[number % 4];
        let text = format!("The key is {text} and that is all.");
        let text = if number % 3 == 0 { json!({"argument": text}).to_string() } else { text };
        let characters: Vec<char> = text.chars().collect();
        let pieces = characters.chunks(random.usize(1..7)).map(String::from_iter);
        let sent: Vec<String> = pieces
            .flat_map(|piece| [wrap(&piece), json!({"type": "ping"})])
            .map(|it| it.to_string())
            .collect();
        let check = |payloads: Vec<&[u8]>, found: Found| {
            let values = payloads.iter().map(|it| serde_json::from_slice::<Value>(it).unwrap());
            let piece = |value: Value| Some(value.pointer(pointer)?.as_str()?.to_owned());
            let result: String = values.filter_map(piece).collect();
            assert_eq!(found, once(kind), "{text}");
            assert!(result.contains("REDA") && result.contains(" and that is all."), "{result}");
            assert_eq!(scanner.find(result.as_bytes()), []);
            assert_same_structure(&text, &result);
            assert!(payloads.iter().map(|it| it.len()).eq(sent.iter().map(String::len)));
        };

        let mut messages = scanner.messages(Mode::Redact);
        let result: Vec<_> = sent.iter().flat_map(|it| messages.push(it.clone().into())).collect();
        check(result.iter().map(Vec::as_slice).collect(), messages.take_found());

        let body: String =
            sent.iter().map(|it| format!("event: a\r\ndata: {it}\r\n\r\n")).collect();
        let chunks = cut(body.as_bytes(), 300, &mut random);
        let (mut events, mut reporter) =
            (scanner.events(Mode::Redact), scanner.events(Mode::Report));
        let result: Vec<u8> = chunks.iter().flat_map(|chunk| events.push(chunk)).collect();
        let lines = result.split(|&byte| byte == b'\r');
        check(
            lines.filter_map(|line| line.strip_prefix(b"\ndata: ")).collect(),
            events.take_found(),
        );
        let result: Vec<u8> = chunks.iter().flat_map(|chunk| reporter.push(chunk)).collect();
        assert_eq!((result, reporter.take_found()), (body.into_bytes(), once(kind)));
    }
}

#[test]
fn a_secret_split_over_plain_events_or_messages_is_found() {
    let key = made("sk-proj-{a60}", &mut Rng::with_seed(9));
    for at in 8..key.len() - 12 {
        let (first, rest) = key.split_at(at);
        let mut events = scanner(&[]).events(Mode::Redact);
        let result =
            [first, rest, " ok"].map(|data| events.push(format!("data: {data}\n\n").as_bytes()));
        let result =
            String::from_utf8(result.concat()).unwrap().replace("data: ", "").replace('\n', "");
        assert!(result.ends_with(&format!("{} ok", "X".repeat(12))), "{result}");
        assert_eq!(events.take_found(), once("openai_key"));

        let mut messages = scanner(&[]).messages(Mode::Redact);
        let mut result = [first, "", rest].map(|data| messages.push(data.into())).concat();
        result.extend(messages.flush());
        assert_eq!(result.iter().map(Vec::len).collect::<Vec<_>>(), [at, 0, rest.len()]);
        assert!(result[2].ends_with(b"XXXX") && messages.take_found() == once("openai_key"));
    }
}

#[test]
fn whole_messages_do_not_run_into_each_other() {
    let key = made("sk-{a48}", &mut Rng::with_seed(10));
    let mut messages = scanner(&[]).messages(Mode::Redact);
    let result = ["hello", &key, "goodbye", &key, "ok"].map(|it| messages.push(it.into())).concat();
    assert_eq!(result, ["hello", &filler(&key), "goodbye", &filler(&key), "ok"].map(str::as_bytes));
    assert_eq!(messages.take_found()["openai_key"], 2);
}
