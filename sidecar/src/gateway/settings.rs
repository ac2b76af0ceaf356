//! All that the gateway needs from files. The daemon reads them, since the gateway may open none.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, ensure};
use hyper::header::HeaderValue;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde::{Deserialize, Serialize};
use sidecar_core::config::{Config, HeldSecret, Profile};

use super::authority::Authority;
use crate::http::secret::{self, SecretError};

/// Where distributions keep the roots that the host trusts.
const HOST_ROOTS: [&str; 2] =
    ["/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt"];

/// The config, with the secrets and certificates that it names.
#[derive(Clone, Serialize, Deserialize)]
pub struct Settings {
    pub(super) config: String,
    pub(super) authority: Authority,
    /// The roots that the host trusts, as PEM.
    pub(super) host_roots: String,
    /// By profile.
    pub(super) files: BTreeMap<String, ProfileFiles>,
}

/// What one profile's files hold.
#[derive(Clone, Serialize, Deserialize)]
pub struct ProfileFiles {
    /// Its `upstream_ca`, as PEM.
    pub roots: String,
    /// The real values of its secrets, in their order.
    pub secrets: Vec<String>,
}

impl Settings {
    /// Reads what `config` names, and the state folder's CA. `None` if no profile has a gateway.
    pub fn gather(config: &Config, state_dir: &Path) -> anyhow::Result<Option<Self>> {
        let mut files = BTreeMap::new();
        for profile in config.profiles.iter().filter(|profile| profile.gateway.is_some()) {
            let context = || format!("the gateway of the profile {} cannot work", profile.name);
            files.insert(profile.name.clone(), ProfileFiles::read(profile).with_context(context)?);
        }
        if files.is_empty() {
            return Ok(None);
        }
        let host_roots = HOST_ROOTS.iter().find_map(|path| std::fs::read_to_string(path).ok());
        Ok(Some(Self {
            config: config.text.to_string(),
            authority: Authority::open(state_dir)?,
            host_roots: host_roots.unwrap_or_default(),
            files,
        }))
    }
}

impl ProfileFiles {
    fn read(profile: &Profile) -> anyhow::Result<Self> {
        let path = profile.gateway.as_ref().and_then(|gateway| gateway.upstream_ca.as_deref());
        Ok(Self {
            roots: path.map(read_roots).transpose()?.unwrap_or_default(),
            secrets: profile.secrets.iter().map(read_secret).collect::<Result<_, _>>()?,
        })
    }
}

fn read_roots(path: &Path) -> anyhow::Result<String> {
    let pem = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let has_one = CertificateDer::pem_slice_iter(&pem).any(|found| found.is_ok());
    ensure!(has_one, "{} holds no PEM certificate", path.display());
    Ok(String::from_utf8_lossy(&pem).into_owned())
}

fn read_secret(held: &HeldSecret) -> Result<String, SecretError> {
    let value = secret::read(&held.source)?;
    let value = assigned(&value).unwrap_or(&value).to_owned();
    match HeaderValue::from_str(&value) {
        Ok(_) => Ok(value),
        Err(_) => Err(SecretError::new(
            &held.source,
            "holds several lines or a control character; put the key alone in it",
        )),
    }
}

/// The value in a line of a `.env` file, such as `export API_KEY="value"`.
fn assigned(line: &str) -> Option<&str> {
    let (name, value) = line.strip_prefix("export ").unwrap_or(line).split_once('=')?;
    let is_variable = name.bytes().all(|byte| matches!(byte, b'A'..=b'Z' | b'0'..=b'9' | b'_'));
    let value = value.trim_matches(['"', '\'']);
    (is_variable && sidecar_scan::is_secret_name(name) && value.len() > 1).then_some(value)
}
