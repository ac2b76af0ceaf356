//! Finds the credentials for the store.

use std::path::Path;

use aws_credential_types::Credentials;

use crate::output::journal::error::{At, Error};

/// Reads `file`, or without one the environment. No metadata service is asked.
pub fn find(file: Option<&Path>) -> Result<Credentials, Error> {
    let Some(path) = file else {
        return look_up(|name| std::env::var(name.to_ascii_uppercase()).ok()).ok_or_else(|| {
            Error::Input(
                "set log.archive.credentials_file, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
                    .into(),
            )
        });
    };
    parse(&std::fs::read_to_string(path).at("read", path)?).ok_or_else(|| {
        Error::Input(format!(
            "{} must give aws_access_key_id and aws_secret_access_key",
            path.display()
        ))
    })
}

/// Reads the `[default]` profile of an AWS credentials file, or else its first. An environment file reads too.
fn parse(text: &str) -> Option<Credentials> {
    let profile = text.split_once("[default]").map_or(text, |(_, default)| default);
    let lines = profile.trim_start_matches('\u{feff}').lines().map(str::trim);
    let lines = lines.skip_while(|line| !line.contains('=') || line.starts_with(['#', ';']));
    let pairs =
        lines.take_while(|line| !line.starts_with('[')).filter_map(|line| line.split_once('='));
    look_up(|name| {
        let is_it = |key: &str| key.trim_start_matches("export ").trim().eq_ignore_ascii_case(name);
        let (_, value) = pairs.clone().find(|(key, _)| is_it(key))?;
        Some(value.trim().trim_matches(['"', '\'']).into())
    })
}

fn look_up(value_of: impl Fn(&str) -> Option<String>) -> Option<Credentials> {
    let given = |name| value_of(name).filter(|value| !value.is_empty());
    let (id, secret) = (given("aws_access_key_id")?, given("aws_secret_access_key")?);
    Some(Credentials::new(id, secret, given("aws_session_token"), None, "log.archive"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_are_read_from_the_files_that_people_have() {
        for text in [
            "[other]\naws_session_token = no\n[default]\r\naws_access_key_id = id\r\naws_secret_access_key=a=b\r\n",
            "\u{feff}# a=1\n[only]\naws_access_key_id=id\naws_secret_access_key = a=b\n[next]\naws_session_token=no",
            "export AWS_ACCESS_KEY_ID=id\nAWS_SECRET_ACCESS_KEY=\"a=b\"\n",
        ] {
            let found = parse(text).unwrap();
            let found = (found.access_key_id(), found.secret_access_key(), found.session_token());
            assert_eq!(found, ("id", "a=b", None), "{text}");
        }
        assert!(parse("[default]\naws_access_key_id = id\n").is_none());
    }
}
