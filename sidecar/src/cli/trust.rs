//! Has a sandbox's programs trust the gateway's CA: bundles of roots, and the variables that name them.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::{File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use tempfile::{NamedTempFile, TempDir};

use crate::engine::Bind;
use crate::engine::docker::Plan;
use crate::gateway::authority::Authority;
use crate::store::outer_folder;

/// Where a container has the bundle.
pub const INSIDE: &str = "/etc/sidecar-ca-bundle.crt";
/// What OpenSSL reads, and so do Python, httpx, Go and uv.
const GENERAL_VARIABLE: &str = "SSL_CERT_FILE";
/// The variables that name a file of roots. All but Node's and Deno's replace the program's own roots.
pub const VARIABLES: [&str; 11] = [
    GENERAL_VARIABLE,
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "PIP_CERT",
    "REQUESTS_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
    "NPM_CONFIG_CAFILE",
    "CARGO_HTTP_CAINFO",
    "AWS_CA_BUNDLE",
    "DENO_CERT",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
];
pub const NO_HOST_ROOTS: &str = "this host has no public roots, so hosts that are not inspected will not verify; install ca-certificates";
/// Where Debian, Fedora, SUSE and Alpine keep their roots.
const HOST_ROOTS: [&str; 5] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];
/// The bundle's name in a state folder. `store::Access` does not know it, and so leaves it readable by all.
const KEPT: &str = "ca-bundle.crt";
/// A longer file of roots is cut here.
const MAX_ROOTS_BYTES: u64 = 8 << 20;

/// The gateway's CA together with the host's roots.
pub struct Trust {
    authority: String,
    host_roots: String,
    kept: PathBuf,
}

impl Trust {
    /// For the CA of `state_dir`, which is made if need be.
    pub fn open(state_dir: &Path) -> Result<Self> {
        Ok(Self {
            authority: Authority::open(state_dir)?.certificate().into(),
            host_roots: HOST_ROOTS.iter().find_map(read_roots).unwrap_or_default(),
            kept: outer_folder(state_dir).unwrap_or(state_dir).join(KEPT),
        })
    }

    pub fn has_host_roots(&self) -> bool {
        !self.host_roots.is_empty()
    }

    /// The host's roots and the CA, as PEM.
    pub fn bundle(&self) -> String {
        format!("{}{}", self.host_roots, self.authority)
    }

    /// Writes the bundle to `path`, or else into the state folder, and gives its absolute path.
    pub fn save(&self, path: Option<&Path>) -> Result<PathBuf> {
        let path = std::path::absolute(path.unwrap_or(&self.kept))?;
        write_public(&path, &self.bundle())
            .with_context(|| format!("cannot write {}", path.display()))?;
        Ok(path)
    }

    /// Mounts the bundle in `plan`, and sets those of the variables that it does not set.
    pub fn add_to(&self, plan: &mut Plan) -> Result<()> {
        if !plan.binds.iter().any(|bind| bind.destination == INSIDE) {
            let source = self.save(None)?;
            plan.binds.push(Bind { source, destination: INSIDE.into(), writable: false });
        }
        for name in VARIABLES {
            if !plan.env.iter().any(|given| given.split('=').next() == Some(name)) {
                plan.env.push(format!("{name}={INSIDE}"));
            }
        }
        Ok(())
    }

    /// Bundles for a command on the host, whose user may be shut out of the state folder.
    ///
    /// A variable that is `inherited` keeps its own roots and gains the CA. One that names no roots is left alone.
    pub fn for_host(&self, inherited: impl Fn(&str) -> Option<OsString>) -> Result<HostTrust> {
        let inherited = |name| inherited(name).filter(|value| !value.is_empty());
        // The caller's own temporary folder may be closed to the command's user.
        let make = |parent| tempfile::Builder::new().prefix("sidecar-ca-").tempdir_in(parent);
        let folder = make("/run").or_else(|_| make("/tmp")).context("cannot write to /tmp")?;
        File::open(folder.path())?.set_permissions(Permissions::from_mode(0o755))?;
        // Programs whose own variable is unset fall back on the general one.
        let general = inherited(GENERAL_VARIABLE).and_then(read_roots);
        let usual = match general.filter(|roots| *roots != self.host_roots) {
            Some(roots) => roots + &self.host_roots,
            None => self.host_roots.clone(),
        };
        let (mut written, mut variables) = (HashMap::<String, PathBuf>::new(), Vec::new());
        for name in VARIABLES {
            let Some(roots) = inherited(name).map_or(Some(usual.clone()), read_roots) else {
                continue;
            };
            if !written.contains_key(&roots) {
                let path = folder.path().join(format!("bundle-{}.crt", written.len()));
                write_public(&path, &format!("{roots}{}", self.authority))
                    .with_context(|| format!("cannot write {}", path.display()))?;
                written.insert(roots.clone(), path);
            }
            variables.push((name, written[&roots].clone()));
        }
        Ok(HostTrust { variables, _folder: folder })
    }
}

/// Variables for a command on the host. The files that they name last as long as this does.
pub struct HostTrust {
    pub variables: Vec<(&'static str, PathBuf)>,
    _folder: TempDir,
}

/// The certificates in a PEM file, if it has any. They are encoded afresh, so a key beside them is never copied.
fn read_roots(path: impl AsRef<Path>) -> Option<String> {
    let mut text = Vec::new();
    // Opening a FIFO that has no writer would block for ever.
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path).ok()?;
    file.take(MAX_ROOTS_BYTES).read_to_end(&mut text).ok()?;
    let mut roots = String::new();
    for certificate in CertificateDer::pem_slice_iter(&text).flatten() {
        let lines = certificate.chunks(48).map(|line| BASE64_STANDARD.encode(line) + "\n");
        roots += "-----BEGIN CERTIFICATE-----\n";
        roots.extend(lines);
        roots += "-----END CERTIFICATE-----\n";
    }
    Some(roots).filter(|roots| !roots.is_empty())
}

/// Replaces the file in one step, since others may be writing or mounting it. Every user may read it.
fn write_public(path: &Path, text: &str) -> io::Result<()> {
    if path.symlink_metadata().is_ok_and(|found| !found.is_file()) {
        return Err(io::Error::other("it is not a regular file; remove it"));
    }
    let mut draft = NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    draft.write_all(text.as_bytes())?;
    draft.as_file().set_permissions(Permissions::from_mode(0o644))?;
    draft.as_file().sync_all()?;
    Ok(draft.persist(path).map(drop)?)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn an_inherited_variable_keeps_its_roots_gains_the_ca_and_gives_away_no_key() {
        let (state, other) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let trust = Trust::open(state.path()).unwrap();
        let own = Authority::open(other.path()).unwrap().certificate().to_owned();
        let (file, key) = (other.path().join("own.pem"), rcgen::KeyPair::generate().unwrap());
        fs::write(&file, key.serialize_pem() + &own).unwrap();
        let host = trust.for_host(|name| match name {
            GENERAL_VARIABLE => Some(file.clone().into()),
            "PIP_CERT" => Some("/absent".into()),
            _ => None,
        });
        let host = host.unwrap();
        let variables = HashMap::<_, _>::from_iter(host.variables.clone());
        let text = |name| fs::read_to_string(&variables[name]).unwrap();
        assert_eq!(text(GENERAL_VARIABLE), format!("{own}{}", trust.authority));
        assert_eq!(text("CURL_CA_BUNDLE"), format!("{own}{}", trust.bundle()));
        assert!(!variables.contains_key("PIP_CERT"));
        drop(host);
        assert!(!variables[GENERAL_VARIABLE].exists());
    }
}
