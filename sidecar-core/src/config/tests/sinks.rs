//! `[[sink]]` tables.

use super::*;
use crate::model::Level;

const HOOK: &str = "[[sink]]\nkind = 'webhook'\nurl = 'https://example.com/hook'\n";

#[test]
fn a_kind_and_a_url_are_enough() {
    let config = config("[[sink]]\nkind = 'alertmanager'\nurl = 'http://127.0.0.1:9093'");
    let sink = &config.sinks[0];
    assert_eq!(
        (sink.name.as_str(), sink.level, sink.checkpoint_every),
        ("alertmanager", Level::Warning, None)
    );
    assert_eq!(config.warnings, []);
}

#[test]
fn unnamed_sinks_of_one_kind_are_numbered_with_a_warning() {
    let config = config(&format!("{HOOK}secret_env = '$KEY'\n{HOOK}format = 'Slack'"));
    assert_eq!([&config.sinks[0].name, &config.sinks[1].name], ["webhook", "webhook-2"]);
    assert_eq!(config.sinks[0].variables().collect::<Vec<_>>(), ["KEY"]);
    assert_eq!(config.warnings.iter().map(|warning| warning.line).collect::<Vec<_>>(), [5]);
}

#[test]
fn errors_name_the_line_and_the_fix_and_never_a_secret() {
    let url = |url: &str| format!("[[sink]]\nkind = 'otlp'\nurl = '{url}'\n");
    for (text, start, fix) in [
        ("[[sink]]\nkind = 'webhok'".into(), "t.toml:2:", "did you mean \"webhook\"?"),
        ("[[sink]]\nurl = 'http://a'".into(), "t.toml:1:", "add kind"),
        ("[[sink]]\nkind = 'otlp'".into(), "t.toml:1:", "add url"),
        (url("127.0.0.1:4318/hunter2"), "t.toml:3:", "write it like https://"),
        (url("http://host:99999/hunter2"), "t.toml:3:", "write it like https://"),
        (url("http://me:hunter2@host"), "t.toml:3:", "password_file"),
        (url("http://[::1]:4318") + "format = 'slack'", "t.toml:4:", "remove it"),
        (format!("{HOOK}token = 'hunter2'"), "t.toml:4:", "token_file"),
        (format!("{HOOK}secret_env = 'hunter2/=='"), "t.toml:4:", "a variable's name"),
        (format!("{HOOK}secret_file = 'a'\nsecret_env = 'B'"), "t.toml:5:", "keep one"),
        (format!("{HOOK}username = 'me'"), "t.toml:1:", "add password_file"),
        (format!("{HOOK}labels = {{ severity = 'page' }}"), "t.toml:4:", "another name"),
        (format!("{HOOK}levle = 'info'"), "t.toml:4:", "did you mean \"level\"?"),
        (format!("{HOOK}name = '../up'"), "t.toml:4:", "letters, digits"),
        (format!("{HOOK}name = 'a'\n{HOOK}name = 'a'"), "t.toml:5:", "rename one"),
        (HOOK.repeat(bounds::SINKS + 1), "t.toml:49:", "limit of 16 sinks"),
    ] {
        let error = error(&text);
        assert!(
            error.starts_with(start) && error.contains(fix) && !error.contains("hunter2"),
            "{error}"
        );
    }
}
