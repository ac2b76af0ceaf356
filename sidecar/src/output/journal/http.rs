//! The HTTP client that takes the log off the host, to the archive and to the sinks.

use std::fs;
use std::path::Path;

use ureq::config::ConfigBuilder;
use ureq::tls::{PemItem, RootCerts, TlsConfig, parse_pem};
use ureq::typestate::AgentScope;

use super::error::{At, Error};

/// A client that trusts `ca_file`, or else the public roots. It follows no redirect, and has no time limits yet.
pub(crate) fn http_client(ca_file: Option<&Path>) -> Result<ConfigBuilder<AgentScope>, Error> {
    let mut tls = TlsConfig::builder();
    if let Some(path) = ca_file {
        let pem = fs::read(path).at("read", path)?;
        let certificate =
            |item| if let Ok(PemItem::Certificate(found)) = item { Some(found) } else { None };
        let roots: Vec<_> = parse_pem(&pem).filter_map(certificate).collect();
        if roots.is_empty() {
            return Err(Error::Input(format!("{} holds no PEM certificate", path.display())));
        }
        tls = tls.root_certs(RootCerts::new_with_certs(&roots));
    }
    Ok(ureq::Agent::config_builder()
        .tls_config(tls.build())
        .http_status_as_error(false)
        .max_redirects(0)
        .user_agent(concat!("sidecar/", env!("CARGO_PKG_VERSION"))))
}
