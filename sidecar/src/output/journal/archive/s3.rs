//! The one S3 call that the archive makes: PutObject.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{Read, Seek};
use std::path::Path;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use md5::Md5;
use sha2::{Digest, Sha256};
use sidecar_core::config::{ArchiveSettings, LockMode};
use sidecar_core::model::text::{abridged, printable};

use super::sign::Credentials;
use crate::output::journal::error::{At, Error};
use crate::output::journal::http_client;

/// How long the store may stay silent.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(30);
const PRECONDITION_FAILED: u16 = 412;
const NOT_IMPLEMENTED: u16 = 501;

#[derive(Clone, Copy)]
pub enum Content<'a> {
    Text(&'a str),
    File(&'a Path),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Overwrite {
    Allowed,
    /// Keep the copy that was archived first, even if the file has changed since.
    Never,
}

pub struct Bucket<'a> {
    url: &'a str,
    settings: &'a ArchiveSettings,
    credentials: Credentials,
    agent: ureq::Agent,
}

impl<'a> Bucket<'a> {
    /// Reads the credentials and certificates afresh, so that they can be replaced while the daemon runs.
    pub fn new(url: &'a str, settings: &'a ArchiveSettings) -> Result<Self, Error> {
        let config = http_client(settings.ca_file.as_deref())?
            .timeout_resolve(Some(SILENCE_TIMEOUT))
            .timeout_connect(Some(SILENCE_TIMEOUT))
            .timeout_per_read(Some(SILENCE_TIMEOUT))
            .timeout_per_write(Some(SILENCE_TIMEOUT));
        let credentials = Credentials::find(settings.credentials_file.as_deref())?;
        Ok(Self { url, settings, credentials, agent: config.build().into() })
    }

    pub fn put(&self, name: &str, content: Content, overwrite: Overwrite) -> Result<(), Error> {
        let url = format!("{}/{name}", self.url);
        let failed = |why: String| Error::Refused(format!("cannot put {url}: {why}"));
        let (mut sha256, mut md5) = (Sha256::new(), Md5::new());
        let mut digest = |bytes: &[u8]| {
            sha256.update(bytes);
            md5.update(bytes);
        };
        let mut file = None;
        match content {
            Content::Text(text) => digest(text.as_bytes()),
            Content::File(path) => {
                let (file, mut buffer) =
                    (file.insert(File::open(path).at("read", path)?), vec![0; 64 << 10]);
                while let read @ 1.. = file.read(&mut buffer).at("read", path)? {
                    digest(&buffer[..read]);
                }
                file.rewind().at("read", path)?;
            }
        }

        let now = Timestamp::now();
        let mut headers = BTreeMap::from([
            ("content-md5", BASE64_STANDARD.encode(md5.finalize())),
            ("x-amz-content-sha256", format!("{:x}", sha256.finalize())),
        ]);
        if overwrite == Overwrite::Never {
            headers.insert("if-none-match", "*".into());
        }
        if let Some(span) = self.settings.lock_for {
            let mode = match self.settings.lock_mode {
                LockMode::Governance => "GOVERNANCE",
                LockMode::Compliance => "COMPLIANCE",
            };
            headers.insert("x-amz-object-lock-mode", mode.into());
            headers.insert("x-amz-object-lock-retain-until-date", format!("{:.0}", now + span.0));
        }
        self.credentials.sign("PUT", &url, &self.settings.region, now, &mut headers);
        let request = headers
            .iter()
            .fold(self.agent.put(&url), |request, (name, value)| request.header(*name, value));
        let sent = match (content, &file) {
            (Content::Text(text), _) => request.send(text),
            (_, Some(file)) => request.send(file),
            (_, None) => request.send_empty(),
        };
        let mut response = sent.map_err(|error| failed(error.to_string()))?;
        let mut answer = Vec::new();
        let _ = response.body_mut().as_reader().take(4096).read_to_end(&mut answer);
        match (response.status().as_u16(), overwrite) {
            (200..300, _) | (PRECONDITION_FAILED, Overwrite::Never) => Ok(()),
            (NOT_IMPLEMENTED, Overwrite::Never) => self.put(name, content, Overwrite::Allowed),
            _ => {
                let mut why = format!(
                    "{}{}",
                    response.status(),
                    explanation(&String::from_utf8_lossy(&answer))
                );
                if response.status() == 400 && self.settings.lock_for.is_some() {
                    why += "; lock_for needs a bucket that was made with Object Lock";
                }
                Err(failed(why))
            }
        }
    }
}

/// The code and the message in an S3 error.
fn explanation(xml: &str) -> String {
    let element = |tag| Some(xml.split_once(&format!("<{tag}>"))?.1.split_once('<')?.0);
    let parts = ["Code", "Message"].into_iter().filter_map(element);
    parts.map(|part| format!(": {}", printable(&abridged(part, 200)))).collect()
}
