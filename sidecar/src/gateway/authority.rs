//! The state folder's certificate authority, which signs the certificates that the gateway shows to sandboxes.

mod issuer;
#[cfg(test)]
mod tests;

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, KeyPair, KeyUsagePurpose};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde::{Deserialize, Serialize};
use time::Duration;

pub use self::issuer::Issuer;
use crate::store::{make_folder, outer_folder, read_versioned};

/// The key and the certificate share a file, so that a crash cannot leave one without the other.
const FILE: &str = "authority.json";
const VERSION: u32 = 1;
/// It is copied into images and ConfigMaps, where nothing would renew it.
const LIFETIME: Duration = Duration::days(20 * 365);

/// A CA's certificate and private key. Its serialized form holds the key.
#[derive(Clone, Serialize, Deserialize)]
pub struct Authority {
    v: u32,
    /// The common name in its certificate.
    name: String,
    /// As PEM.
    certificate: String,
    /// As PKCS #8 in PEM.
    key: String,
}

impl Authority {
    /// Reads the CA of `state_dir`, or makes it. A run that works in `runs/N` gets the outer folder's.
    pub fn open(state_dir: &Path) -> Result<Self> {
        let folder = outer_folder(state_dir).unwrap_or(state_dir);
        let path = folder.join(FILE);
        let shown = path.display();
        let found = match path.metadata() {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                Self::generate()?.save(folder).and_then(|()| path.metadata())
            }
            found => found,
        };
        let owner = match found.and_then(|found| File::open(&path).map(|_| found.uid())) {
            Ok(owner) => owner,
            Err(error) if error.kind() == ErrorKind::PermissionDenied => bail!(
                "permission denied: only root may use the gateway's CA, {shown}; run this with sudo"
            ),
            Err(error) => bail!("cannot open the gateway's CA, {shown}: {error}"),
        };
        // In a folder such as /tmp, anyone could have put a CA of their own there.
        ensure!(
            [0, rustix::process::geteuid().as_raw()].contains(&owner),
            "the gateway's CA, {shown}, belongs to user {owner}, who could pose as any host; remove it to get a new one"
        );
        Self::read(&path).map_err(|error| {
            anyhow!(
                "the gateway's CA, {shown}, cannot be used: {error:#}; restore it, or remove it to get a new one, which sandboxes must then be given"
            )
        })
    }

    /// Its certificate, as PEM.
    pub fn certificate(&self) -> &str {
        &self.certificate
    }

    /// What signs certificates in its name.
    pub fn issuer(&self) -> Result<Issuer> {
        let key = KeyPair::from_pem(&self.key).context("its key is damaged")?;
        Issuer::new(rcgen::Issuer::new(parameters(&self.name)?, key))
    }

    fn generate() -> Result<Self> {
        // Clients look for an issuer by name, and one bundle may hold the CAs of many hosts.
        let name = format!("sidecar gateway CA {:016x}", getrandom::u64()?);
        let key = KeyPair::generate()?;
        let certificate = parameters(&name)?.self_signed(&key)?.pem();
        Ok(Self { v: VERSION, name, certificate, key: key.serialize_pem() })
    }

    /// Leaves the file alone if another process was first.
    fn save(&self, folder: &Path) -> io::Result<()> {
        folder.parent().map_or(Ok(()), fs::create_dir_all)?;
        make_folder(folder)?;
        // It is made with mode 0600.
        let mut draft = tempfile::Builder::new().prefix(&format!("{FILE}.")).tempfile_in(folder)?;
        draft.write_all(&serde_json::to_vec(self)?)?;
        draft.as_file().sync_all()?;
        match draft.persist_noclobber(folder.join(FILE)) {
            Err(failed) if failed.error.kind() != ErrorKind::AlreadyExists => Err(failed.error),
            _ => File::open(folder)?.sync_all(),
        }
    }

    fn read(path: &Path) -> Result<Self> {
        let authority: Self = read_versioned(path, VERSION)?.context("it has just been removed")?;
        let root = CertificateDer::from_pem_slice(authority.certificate.as_bytes())
            .context("its certificate is damaged")?;
        authority.issuer()?.check(root).context("its certificate does not match its key")?;
        Ok(authority)
    }
}

/// Version 1 of the file depends on the subject and on the default key identifier staying as they are.
fn parameters(name: &str) -> Result<CertificateParams> {
    let mut parameters = issuer::parameters(time::OffsetDateTime::now_utc(), LIFETIME)?;
    parameters.distinguished_name.push(DnType::CommonName, name);
    parameters.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    parameters.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    Ok(parameters)
}
