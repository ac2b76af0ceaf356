//! Reads a sink's secrets, and keeps them out of errors.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;

use base64::prelude::{BASE64_STANDARD, Engine};
use sidecar_core::config::{SecretSource, SinkLogin, SinkSettings, SinkUrl, sink_url};
use ureq::http::{HeaderMap, HeaderName, HeaderValue, Uri, header};

/// The most bytes in a file of secrets.
const MAX_FILE_BYTES: u64 = 64 << 10;
/// A shorter part of a URL is a word such as `hooks`, and no token.
const SHORTEST_TOKEN: usize = 8;

/// Why a secret cannot be read. It names where the secret is kept, and never quotes its contents.
#[derive(Debug, thiserror::Error)]
#[error("{place} {fault}")]
pub struct SecretError {
    place: SecretSource,
    fault: String,
}

fn fault(place: &SecretSource, fault: impl Into<String>) -> SecretError {
    SecretError { place: place.clone(), fault: fault.into() }
}

/// What one request needs. It is read for each, so that a file can be replaced while the daemon runs.
pub struct Secrets {
    pub url: Uri,
    pub headers: HeaderMap,
    /// The keys that sign a webhook.
    pub keys: Vec<Vec<u8>>,
    hidden: Vec<String>,
}

impl Secrets {
    pub fn read(settings: &SinkSettings) -> Result<Self, SecretError> {
        let url = match &settings.url {
            SinkUrl::Plain(url) => url.clone(),
            SinkUrl::Secret(place) => {
                sink_url(&text(place)?).map_err(|why| fault(place, format!("is wrong: {why}")))?
            }
        };
        let whole = url.to_string();
        let parts = whole.split(['/', '?', '&', '=', ':', '@']);
        let parts = parts.filter(|&part| part.len() >= SHORTEST_TOKEN && Some(part) != url.host());
        let hidden = parts.map(str::to_owned).collect();
        let mut secrets = Self { url, headers: HeaderMap::new(), keys: Vec::new(), hidden };
        match &settings.login {
            Some(SinkLogin::Token(place)) => {
                let token = text(place)?;
                let token = token.trim_start_matches("Bearer ");
                secrets.add(place, header::AUTHORIZATION, &format!("Bearer {token}"))?;
            }
            Some(SinkLogin::Basic(user, place)) => {
                let password = text(place)?;
                let pair = BASE64_STANDARD.encode(format!("{user}:{password}"));
                secrets.add(place, header::AUTHORIZATION, &format!("Basic {pair}"))?;
                secrets.hidden.push(password);
            }
            None => {}
        }
        if let Some(place) = &settings.headers {
            for line in lines(&text(place)?) {
                let (name, value) = line
                    .split_once([':', '='])
                    .and_then(|(name, value)| Some((name.trim().parse().ok()?, value.trim())))
                    .ok_or_else(|| {
                        fault(place, "has a line that is no header; write each as Name: value")
                    })?;
                secrets.add(place, name, value)?;
            }
        }
        if let Some(place) = &settings.secret {
            let text = text(place)?;
            secrets.keys = keys(place, &text)?;
            secrets.hidden.extend(lines(&text).map(str::to_owned));
        }
        Ok(secrets)
    }

    fn add(
        &mut self,
        place: &SecretSource,
        name: HeaderName,
        text: &str,
    ) -> Result<(), SecretError> {
        let mut value = HeaderValue::from_str(text).map_err(|_| {
            fault(place, "cannot go in a header; keep it to one line of plain text")
        })?;
        value.set_sensitive(true);
        self.headers.insert(name, value);
        self.hidden.extend(text.split_whitespace().last().map(str::to_owned));
        Ok(())
    }

    /// `text` without the secrets, which a server's error may quote.
    pub fn scrub(&self, text: &str) -> String {
        self.hidden.iter().fold(text.into(), |text: String, secret| text.replace(secret, "***"))
    }
}

/// The keys at `place` that sign a webhook, one to a line.
pub fn signing_keys(place: &SecretSource) -> Result<Vec<Vec<u8>>, SecretError> {
    keys(place, &text(place)?)
}

fn keys(place: &SecretSource, text: &str) -> Result<Vec<Vec<u8>>, SecretError> {
    let key = |line: &str| {
        line.strip_prefix("whsec_").map_or(Ok(line.into()), |key| BASE64_STANDARD.decode(key))
    };
    let keys: Result<_, _> = lines(text).map(key).collect();
    keys.map_err(|_| fault(place, "has no base64 after whsec_; copy the secret again"))
}

fn lines(text: &str) -> impl Iterator<Item = &str> {
    text.lines().map(str::trim).filter(|line| !line.is_empty())
}

/// The secret, without what an editor or `echo` puts around it.
fn text(place: &SecretSource) -> Result<String, SecretError> {
    let mut text = String::new();
    match place {
        SecretSource::Variable(name) => {
            text = std::env::var(name)
                .map_err(|_| fault(place, "is not set; set it for the daemon, and restart it"))?;
        }
        SecretSource::File(path) => {
            // Opening a FIFO that has no writer would block for ever.
            let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path);
            let read =
                file.and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_string(&mut text));
            if read.map_err(|error| fault(place, format!("cannot be read: {error}")))? as u64
                > MAX_FILE_BYTES
            {
                return Err(fault(place, "is larger than 64 KiB; check that it is the right file"));
            }
        }
    }
    match text.trim_start_matches('\u{feff}').trim() {
        "" => Err(fault(place, "is empty; put the secret in it")),
        text => Ok(text.into()),
    }
}
