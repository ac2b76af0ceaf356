//! Keys by their shapes, and what only looks like one.

use std::collections::BTreeSet;

use base64::prelude::*;
use fastrand::Rng;
use sidecar_scan::{is_own_host, key_bodies, key_kinds};

use crate::samples::{Sample, made, samples};
use crate::{filler, once, redacted, scanner};

#[test]
fn every_kind_has_a_sample_and_is_in_the_manual() {
    let sampled: BTreeSet<_> = samples(&mut Rng::new()).iter().map(|sample| sample.kind).collect();
    assert_eq!(Vec::from_iter(sampled), key_kinds());
    assert!(key_kinds().len() >= 60);
    let manual = include_str!("../../../docs/reference/scanning.md");
    for kind in key_kinds() {
        assert!(manual.contains(&format!("`{kind}`")), "{kind}");
    }
}

#[test]
fn each_key_is_overwritten_whole_and_nothing_else_is() {
    let scanner = scanner(&[]);
    for seed in 0..30 {
        for Sample { kind, text, secret } in samples(&mut Rng::with_seed(seed)) {
            for around in ["~", "Use ~ now.", "A=~\nB=1", "['~']", "/a?b=~&c=d"] {
                let text = around.replace('~', &text);
                let (result, found) = redacted(&scanner, &text);
                assert_eq!(found, once(kind), "{text}");
                let expected = text.replace(&secret, &filler(&secret));
                assert_eq!(result.replace('\n', "X"), expected.replace('\n', "X"), "{text}");
                assert_eq!(scanner.find(result.as_bytes()), [], "{result}");
            }
        }
    }
}

#[test]
fn made_up_keys_are_keys() {
    let keys = [
        ["AKIA", "IOSFODNN7EXAMPLE"].concat(),
        ["aws_secret_access_key=", "wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY"].concat(),
        format!("ghp_{}", "a".repeat(36)),
        format!("sk-proj-{}", "abc123".repeat(8)),
        format!("sk-test-{}", "1234567890abcdefghij".repeat(2)),
        format!("{}ghp_{}", "A".repeat(100), "Ab1".repeat(12)),
        format!("{}sk-{}", "x".repeat(100), "Ab1".repeat(16)),
        format!("ghp_{}{}", "Ab1".repeat(12), "x".repeat(100)),
        format!(r"C:\npm_{}", "Ab1".repeat(12)),
    ];
    for key in keys {
        assert_eq!(scanner(&[]).find(key.as_bytes()).len(), 1, "{key}");
    }
}

#[test]
fn placeholders_and_identifiers_are_not() {
    let texts = [
        "sk-xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx sk-ant-REDACTED",
        "sk-proj-YOUR_API_KEY_GOES_RIGHT_HERE sk-ant-REDACTED xoxb-your-bot-token",
        "AKIAXXXXXXXXXXXXXXXX OPENAI_API_KEY=YOUR_API_KEY sk-learn-is-a-fine-name-for-a-folder",
        "task-{h32} disk-{a40} npm_config_fetch_retry_maxtimeout napi_create_threadsafe_function",
        "postgres://user:password@db postgres://u:$DB_PASSWORD@db https://h:8080/a@b x://u:pass123@h",
        "docker://alpine:3.18.4@sha256:{h64} http://localhost:3000?email=a.b1@c.com http://db:5432,admin@c.com",
        "if line == \"-----BEGIN PRIVATE {K}-----\" or line == \"-----END PRIVATE {K}-----\":",
        "sha512-{b86}== {h40} {h8}-{h4}-{h4}-{h4}-{h12} toolu_01{a22} call_{a24} sk-ssh-ed25519@openssh.com",
    ];
    for text in texts.map(|text| made(text, &mut Rng::with_seed(1))) {
        assert_eq!(redacted(&scanner(&[]), &text).0, text);
    }
}

#[test]
fn a_key_is_found_after_a_colour_code() {
    for Sample { text, secret, .. } in samples(&mut Rng::with_seed(4)) {
        for code in [r"\u001b[32m", "\x1b[01;31m\x1b[K"] {
            let text = format!("{code}{text}");
            assert!(!redacted(&scanner(&[]), &text).0.contains(&secret), "{text}");
        }
    }
}

#[test]
fn random_base64_holds_no_key() {
    let mut bytes = vec![0; 6 << 20];
    Rng::with_seed(2).fill(&mut bytes);
    for text in [BASE64_STANDARD.encode(&bytes), BASE64_URL_SAFE.encode(&bytes)] {
        assert_eq!(scanner(&[]).find(text.as_bytes()), []);
    }
}

#[test]
fn the_log_hides_every_key_that_it_does_not_find_by_name() {
    for Sample { kind, text, secret } in samples(&mut Rng::with_seed(3)) {
        let tail = text.find(&secret).unwrap() + secret.len() - 12;
        let is_hidden = key_bodies(&text).iter().any(|body| body.contains(&tail));
        assert!(
            is_hidden || ["aws_secret_key", "azure_key", "url_password"].contains(&kind),
            "{text}"
        );
    }
}

#[test]
fn a_key_belongs_to_its_issuer_alone() {
    assert!(is_own_host("google_api_key", "generativelanguage.googleapis.com"));
    assert!(is_own_host("slack_webhook", "HOOKS.slack.com."));
    assert!(is_own_host("aws_access_key", "bucket.s3.amazonaws.com"));
    assert!(!is_own_host("google_api_key", "notgoogleapis.com"));
    assert!(!is_own_host("google_api_key", "googleapis.com.example.com"));
    assert!(!is_own_host("github_token", "api.openai.com"));
    assert!(!is_own_host("jwt", ""));
}
