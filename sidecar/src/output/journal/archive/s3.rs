//! The one S3 call that the archive makes: PutObject.

use std::fs::File;
use std::io::{self, Seek};
use std::path::Path;
use std::time::{Duration, SystemTime};

use aws_credential_types::Credentials;
use aws_sigv4::http_request::{
    self as sigv4, PayloadChecksumKind, SignableBody, SignableRequest, SigningSettings,
    UriPathNormalizationMode,
};
use aws_sigv4::sign::v4::SigningParams;
use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::{Request, StatusCode};
use jiff::Timestamp;
use md5::Md5;
use sha2::{Digest, Sha256};
use sidecar_core::config::{ArchiveSettings, LockMode};
use sidecar_core::model::text::{abridged, printable};

use super::credentials;
use crate::http::{self, Body, Client, Runtime, Timeout};
use crate::output::journal::error::{At, Error};

/// How long the store may stay silent.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(30);
/// The most that is read of an answer.
const MAX_ANSWER_BYTES: usize = 4096;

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

/// A request's body, with the length and the checksums that go in its head.
struct Payload {
    body: Body,
    length: u64,
    md5: String,
    sha256: String,
}

impl Payload {
    fn new(content: Content) -> Result<Self, Error> {
        match content {
            Content::Text(text) => Ok(Self {
                body: http::body(text.to_owned()),
                length: text.len() as u64,
                md5: BASE64_STANDARD.encode(Md5::digest(text)),
                sha256: format!("{:x}", Sha256::digest(text)),
            }),
            Content::File(path) => Self::of_file(path).at("read", path),
        }
    }

    fn of_file(path: &Path) -> io::Result<Self> {
        let mut file = File::open(path)?;
        let (mut md5, mut sha256) = (Md5::new(), Sha256::new());
        let length = io::copy(&mut file, &mut md5)?;
        file.rewind()?;
        io::copy(&mut file, &mut sha256)?;
        file.rewind()?;
        Ok(Self {
            body: http::file_body(file),
            length,
            md5: BASE64_STANDARD.encode(md5.finalize()),
            sha256: format!("{:x}", sha256.finalize()),
        })
    }
}

pub struct Bucket<'a> {
    url: &'a str,
    settings: &'a ArchiveSettings,
    credentials: Credentials,
    client: Client,
    runtime: Runtime,
}

impl<'a> Bucket<'a> {
    /// Reads the credentials and certificates afresh, so that they can be replaced while the daemon runs.
    pub fn new(url: &'a str, settings: &'a ArchiveSettings) -> Result<Self, Error> {
        let client = Client::new(settings.ca_file.as_deref(), Timeout::Silence(SILENCE_TIMEOUT))
            .map_err(|error| Error::Input(error.to_string()))?;
        let credentials = credentials::find(settings.credentials_file.as_deref())?;
        let runtime = Runtime::new()
            .map_err(|error| Error::Refused(format!("cannot connect to {url}: {error}")))?;
        Ok(Self { url, settings, credentials, client, runtime })
    }

    /// Stores an object, and blocks until the store has answered.
    pub fn put(&self, name: &str, content: Content, overwrite: Overwrite) -> Result<(), Error> {
        let url = format!("{}/{name}", self.url);
        let failed = |why: String| Error::Refused(format!("cannot put {url}: {why}"));
        let request = self.request(&url, Payload::new(content)?, overwrite);
        let request = request.map_err(|error| failed(format!("{error:#}")))?;
        let response = self.runtime.block_on(self.client.send(request));
        let mut response = response.map_err(|error| failed(error.to_string()))?;
        let answer = self.runtime.block_on(response.read(MAX_ANSWER_BYTES));
        match (response.status, overwrite) {
            (status, _) if status.is_success() => Ok(()),
            (StatusCode::PRECONDITION_FAILED, Overwrite::Never) => Ok(()),
            (StatusCode::NOT_IMPLEMENTED, Overwrite::Never) => {
                self.put(name, content, Overwrite::Allowed)
            }
            (status, _) => {
                let mut why = format!("{status}{}", explanation(&String::from_utf8_lossy(&answer)));
                if status == StatusCode::BAD_REQUEST && self.settings.lock_for.is_some() {
                    why += "; lock_for needs a bucket that was made with Object Lock";
                }
                Err(failed(why))
            }
        }
    }

    fn request(
        &self,
        url: &str,
        payload: Payload,
        overwrite: Overwrite,
    ) -> anyhow::Result<Request<Body>> {
        let mut headers = vec![("content-md5", payload.md5)];
        if overwrite == Overwrite::Never {
            headers.push(("if-none-match", "*".into()));
        }
        if let Some(span) = self.settings.lock_for {
            let mode = match self.settings.lock_mode {
                LockMode::Governance => "GOVERNANCE",
                LockMode::Compliance => "COMPLIANCE",
            };
            let until = Timestamp::now() + span.0;
            headers.push(("x-amz-object-lock-mode", mode.into()));
            headers.push(("x-amz-object-lock-retain-until-date", format!("{until:.0}")));
        }
        let headers = headers.iter().map(|(name, value)| (*name, value.as_str()));
        let body = SignableBody::Precomputed(payload.sha256);
        let signature = self.sign(SignableRequest::new("PUT", url, headers.clone(), body)?)?;

        let mut request = Request::put(url).header("content-length", payload.length);
        for (name, value) in headers {
            request = request.header(name, value);
        }
        for (name, value) in signature.headers() {
            request = request.header(name, value);
        }
        Ok(request.body(payload.body)?)
    }

    /// The headers that sign `request` with AWS Signature Version 4.
    fn sign(&self, request: SignableRequest) -> anyhow::Result<sigv4::SigningInstructions> {
        // Unlike AWS's other services, S3 wants the body's hash in a header, and signs the path as it stands.
        let mut settings = SigningSettings::default();
        settings.payload_checksum_kind = PayloadChecksumKind::XAmzSha256;
        settings.uri_path_normalization_mode = UriPathNormalizationMode::Disabled;
        let identity = self.credentials.clone().into();
        let params = SigningParams::builder()
            .identity(&identity)
            .region(&self.settings.region)
            .name("s3")
            .time(SystemTime::now())
            .settings(settings)
            .build()?;
        Ok(sigv4::sign(request, &params.into())?.into_parts().0)
    }
}

/// The code and the message in an S3 error.
fn explanation(xml: &str) -> String {
    let element = |tag| Some(xml.split_once(&format!("<{tag}>"))?.1.split_once('<')?.0);
    let parts = ["Code", "Message"].into_iter().filter_map(element);
    parts.map(|part| format!(": {}", printable(&abridged(part, 200)))).collect()
}
