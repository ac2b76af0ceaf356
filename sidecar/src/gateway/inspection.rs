//! A profile's gateway settings, made ready for use.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::anyhow;
use rustls::crypto::ring;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::server::ResolvesServerCertUsingSni;
use rustls::sign::SingleCertAndKey;
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use sidecar_core::config::{Config, GatewaySettings, HeldSecret, NamedDestination, Profile};
use sidecar_scan::Rules;
use tokio_rustls::TlsConnector;

use super::authority::Issuer;
use super::settings::Settings;

/// What the sandboxes of one profile share.
pub struct Inspection {
    pub profile: Arc<Profile>,
    pub settings: GatewaySettings,
    /// What requests are scanned for.
    pub request_rules: Arc<Rules>,
    /// What answers are scanned for.
    pub answer_rules: Arc<Rules>,
    /// Verifies servers.
    pub connector: TlsConnector,
    /// The real values of the profile's secrets, in their order.
    secrets: Vec<String>,
    issuer: Arc<Issuer>,
    /// Lacks only a certificate and a protocol.
    server: ServerConfig,
}

impl Inspection {
    /// One for each profile that has a gateway, by its name.
    pub fn all(mut given: Settings) -> anyhow::Result<HashMap<String, Arc<Self>>> {
        let config = Config::parse(&given.config, "the config")?;
        let issuer = Arc::new(given.authority.issuer()?);
        #[expect(deprecated, reason = "ring builds far faster than aws-lc")]
        let provider = Arc::new(ring::default_provider());
        let mut server = ServerConfig::builder_with_provider(provider.clone())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_cert_resolver(Arc::new(ResolvesServerCertUsingSni::new()));
        server.send_tls13_tickets = 0;

        let mut all = HashMap::new();
        for profile in &config.profiles {
            let (Some(settings), Some(files)) =
                (profile.gateway.clone(), given.files.remove(&profile.name))
            else {
                continue;
            };
            let mut roots = RootCertStore { roots: webpki_roots::TLS_SERVER_ROOTS.into() };
            for pem in [&given.host_roots, &files.roots] {
                let certificates = CertificateDer::pem_slice_iter(pem.as_bytes()).flatten();
                roots.add_parsable_certificates(certificates);
            }
            let client = ClientConfig::builder_with_provider(provider.clone())
                .with_safe_default_protocol_versions()?
                .with_root_certificates(roots)
                .with_no_client_auth();
            let rules = |options| Rules::new(options).map(Arc::new).map_err(|why| anyhow!(why));
            let inspection = Self {
                profile: profile.clone(),
                request_rules: rules(&settings.scan)?,
                answer_rules: rules(&settings.filter_answers)?,
                settings,
                connector: Arc::new(client).into(),
                secrets: files.secrets,
                issuer: issuer.clone(),
                server: server.clone(),
            };
            all.insert(profile.name.clone(), Arc::new(inspection));
        }
        Ok(all)
    }

    /// Whether requests to `to` are read.
    pub fn inspects(&self, to: &NamedDestination<'_>) -> bool {
        self.settings.inspect.iter().any(|pattern| pattern.matches(to))
    }

    /// Each held secret, with its real value.
    pub fn secrets(&self) -> impl Iterator<Item = (&HeldSecret, &str)> {
        self.profile.secrets.iter().zip(self.secrets.iter().map(String::as_str))
    }

    /// Those that `to` may be given.
    pub fn secrets_for(&self, to: &NamedDestination<'_>) -> Vec<(&HeldSecret, &str)> {
        self.secrets().filter(|(held, _)| held.hosts.iter().any(|it| it.matches(to))).collect()
    }

    /// The TLS settings with which the gateway stands in for the server `name`.
    pub fn stand_in(&self, name: &str, protocol: Option<&[u8]>) -> anyhow::Result<ServerConfig> {
        let mut server = self.server.clone();
        server.cert_resolver = Arc::new(SingleCertAndKey::from(self.issuer.certify(name)?));
        server.alpn_protocols = protocol.into_iter().map(Vec::from).collect();
        Ok(server)
    }
}
