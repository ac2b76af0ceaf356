//! AWS Signature Version 4, and the credentials that it needs.

use std::collections::BTreeMap;
use std::path::Path;

use hmac::{Hmac, Mac};
use jiff::Timestamp;
use sha2::{Digest, Sha256};

use crate::output::journal::error::{At, Error};

pub struct Credentials {
    id: String,
    secret: String,
    session: Option<String>,
}

impl Credentials {
    /// Reads `file`, or without one the environment. No metadata service is asked.
    pub fn find(file: Option<&Path>) -> Result<Self, Error> {
        let Some(path) = file else {
            return Self::from(|name| std::env::var(name.to_ascii_uppercase()).ok()).ok_or_else(|| {
                Error::Input("set log.archive.credentials_file, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY".into())
            });
        };
        Self::parse(&std::fs::read_to_string(path).at("read", path)?).ok_or_else(|| {
            Error::Input(format!(
                "{} must give aws_access_key_id and aws_secret_access_key",
                path.display()
            ))
        })
    }

    /// Reads the `[default]` profile of an AWS credentials file, or else its first. An environment file reads too.
    fn parse(text: &str) -> Option<Self> {
        let profile = text.split_once("[default]").map_or(text, |(_, default)| default);
        let lines = profile.trim_start_matches('\u{feff}').lines().map(str::trim);
        let lines = lines.skip_while(|line| !line.contains('=') || line.starts_with(['#', ';']));
        let pairs =
            lines.take_while(|line| !line.starts_with('[')).filter_map(|line| line.split_once('='));
        Self::from(|name| {
            let is_it =
                |key: &str| key.trim_start_matches("export ").trim().eq_ignore_ascii_case(name);
            let (_, value) = pairs.clone().find(|(key, _)| is_it(key))?;
            Some(value.trim().trim_matches(['"', '\'']).into())
        })
    }

    fn from(lookup: impl Fn(&str) -> Option<String>) -> Option<Self> {
        let given = |name| lookup(name).filter(|value| !value.is_empty());
        Some(Self {
            id: given("aws_access_key_id")?,
            secret: given("aws_secret_access_key")?,
            session: given("aws_session_token"),
        })
    }

    /// Adds `authorization`, and what it needs, to `headers`, which hold `x-amz-content-sha256` already.
    ///
    /// The URL has no query, and no character that needs escaping.
    pub fn sign(
        &self,
        method: &str,
        url: &str,
        region: &str,
        now: Timestamp,
        headers: &mut BTreeMap<&str, String>,
    ) {
        let rest = url.split_once("://").map_or(url, |(_, rest)| rest);
        let (host, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let time = now.strftime("%Y%m%dT%H%M%SZ").to_string();
        headers.extend([("host", host.into()), ("x-amz-date", time.clone())]);
        headers.extend(self.session.clone().map(|token| ("x-amz-security-token", token)));

        let names = headers.keys().copied().collect::<Vec<_>>().join(";");
        let values: String =
            headers.iter().map(|(name, value)| format!("{name}:{value}\n")).collect();
        let request =
            format!("{method}\n{path}\n\n{values}\n{names}\n{}", headers["x-amz-content-sha256"]);
        let scope = format!("{}/{region}/s3/aws4_request", &time[..8]);
        let statement = format!("AWS4-HMAC-SHA256\n{time}\n{scope}\n{:x}", Sha256::digest(request));
        let mac = |key: &[u8], text: &str| {
            let mac = Hmac::<Sha256>::new_from_slice(key).expect("HMAC takes a key of any length");
            mac.chain_update(text).finalize().into_bytes()
        };
        let key =
            scope.split('/').fold(format!("AWS4{}", self.secret).into_bytes(), |key, part| {
                mac(&key, part).to_vec()
            });
        let signature = mac(&key, &statement);
        let value = format!(
            "AWS4-HMAC-SHA256 Credential={}/{scope}, SignedHeaders={names}, Signature={signature:x}",
            self.id
        );
        headers.insert("authorization", value);
    }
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
            let Credentials { id, secret, session } = Credentials::parse(text).unwrap();
            assert_eq!((id.as_str(), secret.as_str(), session), ("id", "a=b", None), "{text}");
        }
        assert!(Credentials::parse("[default]\naws_access_key_id = id\n").is_none());
    }
}
