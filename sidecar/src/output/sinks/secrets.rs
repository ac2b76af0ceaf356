//! Reads a sink's secrets, and keeps them out of errors.

use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::Uri;
use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};
use sidecar_core::config::{SecretSource, SinkLogin, SinkSettings, SinkUrl, sink_url};

use crate::http::secret::{self, SecretError, lines};
use crate::http::webhook::Signer;

/// A shorter part of a URL is a word such as `hooks`, and no token.
const SHORTEST_TOKEN: usize = 8;

/// What one request needs. It is read for each, so that a file can be replaced while the daemon runs.
pub struct Secrets {
    pub url: Uri,
    pub headers: HeaderMap,
    pub signer: Signer,
    hidden: Vec<String>,
}

impl Secrets {
    pub fn read(settings: &SinkSettings) -> Result<Self, SecretError> {
        let url = match &settings.url {
            SinkUrl::Plain(url) => url.clone(),
            SinkUrl::Secret(place) => sink_url(&secret::read(place)?)
                .map_err(|why| SecretError::new(place, format!("is wrong: {why}")))?,
        };
        let whole = url.to_string();
        let parts = whole.split(['/', '?', '&', '=', ':', '@']);
        let parts = parts.filter(|&part| part.len() >= SHORTEST_TOKEN && Some(part) != url.host());
        let hidden = parts.map(str::to_owned).collect();
        let mut secrets =
            Self { url, headers: HeaderMap::new(), signer: Signer::default(), hidden };
        match &settings.login {
            Some(SinkLogin::Token(place)) => {
                let token = secret::read(place)?;
                let token = token.trim_start_matches("Bearer ");
                secrets.add(place, header::AUTHORIZATION, &format!("Bearer {token}"))?;
            }
            Some(SinkLogin::Basic(user, place)) => {
                let password = secret::read(place)?;
                let pair = BASE64_STANDARD.encode(format!("{user}:{password}"));
                secrets.add(place, header::AUTHORIZATION, &format!("Basic {pair}"))?;
                secrets.hidden.push(password);
            }
            None => {}
        }
        if let Some(place) = &settings.headers {
            for line in lines(&secret::read(place)?) {
                let (name, value) = line
                    .split_once([':', '='])
                    .and_then(|(name, value)| Some((name.trim().parse().ok()?, value.trim())))
                    .ok_or_else(|| {
                        SecretError::new(
                            place,
                            "has a line that is no header; write each as Name: value",
                        )
                    })?;
                secrets.add(place, name, value)?;
            }
        }
        if let Some(place) = &settings.secret {
            let text = secret::read(place)?;
            secrets.signer = Signer::parse(place, &text)?;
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
            SecretError::new(place, "cannot go in a header; keep it to one line of plain text")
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
