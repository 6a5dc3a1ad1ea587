//! The task's certificate authority. Its key exists only in memory: in this process's, and in that
//! of any which runs a live copy of the task.

mod key;

use std::collections::HashMap;
use std::error::Error;
use std::sync::{Arc, Mutex};

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose, PKCS_ECDSA_P256_SHA256,
};
use rustls::ServerConfig;
use rustls::pki_types::PrivatePkcs8KeyDer;
use time::{Duration, OffsetDateTime};

use self::key::AuthorityKey;
pub use self::key::SharedAuthority;
use super::{crypto, lock};
use crate::domain::host::Host;

/// The most certificates that are cached, since a wildcard rule covers any number of names.
const MAX_CACHED: usize = 256;

pub(super) struct TaskAuthority {
    issuer: Issuer<'static, AuthorityKey>,
    pem: String,
    issued: Mutex<HashMap<Host, Arc<ServerConfig>>>,
}

impl TaskAuthority {
    /// Makes a new authority, or one that is trusted wherever the `shared` one is.
    pub fn new(shared: Option<&SharedAuthority>) -> Result<Self, rcgen::Error> {
        let key = shared.map_or_else(AuthorityKey::generate, AuthorityKey::from_shared)?;
        let mut params = params("FTL task authority", Vec::new())?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        Ok(Self {
            pem: params.self_signed(&key)?.pem(),
            issuer: Issuer::new(params, key),
            issued: Mutex::default(),
        })
    }

    pub fn share(&self) -> SharedAuthority {
        self.issuer.key().share()
    }

    pub fn pem(&self) -> &str {
        &self.pem
    }

    /// Returns a TLS server configuration with a certificate for `host`.
    pub fn issue(&self, host: &Host) -> Result<Arc<ServerConfig>, Box<dyn Error + Send + Sync>> {
        let mut issued = lock(&self.issued);
        if let Some(config) = issued.get(host) {
            return Ok(config.clone());
        }
        let key = KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?;
        // A common name holds 64 characters at most, and clients read only the alternative name.
        let mut params = params("FTL proxy", vec![host.unbracketed()])?;
        // Strict verification, which is Python's default from 3.13, wants all four of these.
        params.is_ca = IsCa::ExplicitNoCa;
        params.use_authority_key_identifier_extension = true;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let chain = vec![params.signed_by(&key, &self.issuer)?.der().clone()];

        let mut config = ServerConfig::builder_with_provider(crypto())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, PrivatePkcs8KeyDer::from(key.serialize_der()).into())?;
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        if issued.len() >= MAX_CACHED {
            issued.clear();
        }
        Ok(issued
            .entry(host.clone())
            .or_insert(Arc::new(config))
            .clone())
    }
}

fn params(common_name: &str, names: Vec<String>) -> Result<CertificateParams, rcgen::Error> {
    let mut params = CertificateParams::new(names)?;
    params.distinguished_name = DistinguishedName::new();
    params
        .distinguished_name
        .push(DnType::CommonName, common_name);
    // A remote engine's clock may be behind.
    params.not_before = OffsetDateTime::now_utc() - Duration::days(1);
    params.not_after = OffsetDateTime::now_utc() + Duration::days(90);
    Ok(params)
}
