//! Certificates for the hosts that the gateway stands in for, signed when they are first asked for.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result};
use rcgen::{
    CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair,
    KeyUsagePurpose, SanType,
};
use rustls::RootCertStore;
use rustls::client::verify_server_cert_signed_by_trust_anchor;
use rustls::crypto::ring;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::{CertifiedKey, SigningKey};
use time::{Duration, OffsetDateTime};

/// How far a client's clock may be behind.
const BACKDATING: Duration = Duration::days(2);
const LIFETIME: Duration = Duration::days(30);
/// The rest of the lifetime is for clients whose clocks are ahead.
pub(super) const RENEWAL_AGE: Duration = Duration::days(7);
/// Past this many names, the oldest certificate is dropped, and signed again when it is needed.
pub(super) const MAX_CACHED: usize = 1024;
/// RFC 5280's bound. Clients go by the alternative name.
const MAX_COMMON_NAME: usize = 64;

/// Signs certificates, all for one P-256 key that lasts as long as this does.
pub struct Issuer {
    authority: rcgen::Issuer<'static, KeyPair>,
    key: KeyPair,
    signer: Arc<dyn SigningKey>,
    cache: Mutex<HashMap<String, Cached>>,
}

struct Cached {
    signed: OffsetDateTime,
    certified: Arc<CertifiedKey>,
}

impl Issuer {
    pub(super) fn new(authority: rcgen::Issuer<'static, KeyPair>) -> Result<Self> {
        let key = KeyPair::generate()?;
        let signer =
            ring::sign::any_ecdsa_type(&PrivatePkcs8KeyDer::from(key.serialized_der()).into())?;
        Ok(Self { authority, key, signer, cache: Mutex::default() })
    }

    /// A certificate for `name`, which is a DNS name or an IP address.
    pub fn certify(&self, name: &str) -> Result<Arc<CertifiedKey>> {
        self.certify_at(name, OffsetDateTime::now_utc())
    }

    pub(super) fn certify_at(&self, name: &str, now: OffsetDateTime) -> Result<Arc<CertifiedKey>> {
        let name = name.strip_suffix('.').unwrap_or(name).to_ascii_lowercase();
        // A negative age means that the clock was set back.
        let is_fresh =
            |cached: &&Cached| (Duration::ZERO..RENEWAL_AGE).contains(&(now - cached.signed));
        if let Some(cached) = self.cache().get(&name).filter(is_fresh) {
            return Ok(cached.certified.clone());
        }
        let certified = Arc::new(self.sign(&name, now)?);
        let mut cache = self.cache();
        if cache.len() >= MAX_CACHED
            && let Some((oldest, _)) = cache.iter().min_by_key(|(_, cached)| cached.signed)
        {
            let oldest = oldest.clone();
            cache.remove(&oldest);
        }
        cache.insert(name, Cached { signed: now, certified: certified.clone() });
        Ok(certified)
    }

    /// Fails unless a client that trusts `root` accepts what this signs.
    pub(super) fn check(&self, root: CertificateDer) -> Result<()> {
        let mut roots = RootCertStore::empty();
        roots.add(root)?;
        let trial = self.sign("trial.invalid", OffsetDateTime::now_utc())?;
        #[expect(deprecated, reason = "it is for ring's key exchange, which is not used here")]
        let algorithms = ring::default_provider().signature_verification_algorithms.all;
        Ok(verify_server_cert_signed_by_trust_anchor(
            &ParsedCertificate::try_from(trial.end_entity_cert()?)?,
            &roots,
            &[],
            UnixTime::now(),
            algorithms,
        )?)
    }

    fn cache(&self) -> MutexGuard<'_, HashMap<String, Cached>> {
        self.cache.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn sign(&self, name: &str, now: OffsetDateTime) -> Result<CertifiedKey> {
        let parsed = ServerName::try_from(name)
            .with_context(|| format!("{name:?} is not a DNS name or an address"))?;
        let mut leaf = parameters(now, LIFETIME)?;
        leaf.subject_alt_names = vec![match parsed {
            ServerName::IpAddress(address) => SanType::IpAddress(address.into()),
            _ => SanType::DnsName(name.try_into()?),
        }];
        if name.len() <= MAX_COMMON_NAME {
            leaf.distinguished_name.push(DnType::CommonName, name);
        }
        // With this, rcgen also writes the subject's key identifier, which Python 3.13 demands.
        leaf.is_ca = IsCa::ExplicitNoCa;
        leaf.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        leaf.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let certificate = leaf.signed_by(&self.key, &self.authority)?;
        Ok(CertifiedKey::new(vec![certificate.into()], self.signer.clone()))
    }
}

/// What the CA's certificate and those that it signs have in common.
pub(super) fn parameters(now: OffsetDateTime, lifetime: Duration) -> Result<CertificateParams> {
    // rcgen would derive the serial from the key, which every leaf shares.
    let mut serial = [0; 16];
    getrandom::fill(&mut serial)?;
    let mut parameters = CertificateParams::default();
    parameters.serial_number = Some(serial.to_vec().into());
    (parameters.not_before, parameters.not_after) = (now - BACKDATING, now + lifetime);
    parameters.distinguished_name = DistinguishedName::new();
    parameters.distinguished_name.push(DnType::OrganizationName, "sidecar");
    parameters.use_authority_key_identifier_extension = true;
    Ok(parameters)
}
