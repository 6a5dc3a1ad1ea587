//! The certificates that upstream servers are verified against, by the proxy and in the sandbox.
//!
//! Every task needs them as text and few need them parsed, so start-up only copies PEM blocks.

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::path::Path;

use bstr::ByteSlice;
use rustls::RootCertStore;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use super::ProxyError;
use crate::domain::text;

const SYSTEM_BUNDLES: [&str; 4] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];
const BEGIN: &str = "-----BEGIN CERTIFICATE-----";
const END: &str = "-----END CERTIFICATE-----";

/// A bundle of root certificates, as PEM.
pub(super) struct Roots(String);

impl Roots {
    pub fn load(extra_ca: &[u8], host_env: &BTreeMap<String, String>) -> Result<Self, ProxyError> {
        let extra = Self::from_texts(&[text::decode(extra_ca).into_owned()]);
        // One broken certificate makes OpenSSL refuse the whole bundle.
        if !extra_ca.is_empty() && extra.store().len() != extra.0.matches(BEGIN).count().max(1) {
            return Err(ProxyError::ExtraCa);
        }
        let variable = |name| host_env.get(name).filter(|value| !value.is_empty());
        let read = |path: &Path| fs::read(path).map(|bytes| text::decode(&bytes).into_owned());
        let system = SYSTEM_BUNDLES
            .into_iter()
            .map(Path::new)
            .find(|path| path.exists());

        let mut texts = vec![extra.0];
        if let Some(path) = variable("SSL_CERT_FILE")
            .map(Path::new)
            .filter(|path| Some(*path) != system)
        {
            texts.push(read(path).map_err(|cause| ProxyError::CertFile {
                path: path.into(),
                cause,
            })?);
        }
        let mut parsed = Vec::new();
        for folder in variable("SSL_CERT_DIR")
            .into_iter()
            .flat_map(std::env::split_paths)
        {
            // The system's folder repeats its bundle in hundreds of files.
            if Some(folder.as_path()) != system.and_then(Path::parent) {
                parsed
                    .extend(rustls_native_certs::load_certs_from_paths(None, Some(&folder)).certs);
            }
        }
        // On macOS, a company's roots are in the keychain alone.
        match system.filter(|_| !cfg!(target_os = "macos")).map(read) {
            Some(Ok(bundle)) => texts.push(bundle),
            _ => parsed.extend(rustls_native_certs::load_native_certs().certs),
        }
        texts.extend(
            parsed
                .iter()
                .map(|der| pem::encode(&pem::Pem::new("CERTIFICATE", der.to_vec()))),
        );
        Ok(Self::from_texts(&texts))
    }

    /// Collects the distinct certificates in `texts`. It drops all else, since people keep a
    /// private key in the same file.
    fn from_texts(texts: &[String]) -> Self {
        let mut seen = HashSet::new();
        let mut bundle = String::new();
        for text in texts {
            for start in text.as_bytes().find_iter(BEGIN) {
                let rest = &text[start + BEGIN.len()..];
                let (body, after) = rest.split_at(rest.find('-').unwrap_or_default());
                if after.starts_with(END) && seen.insert(body) {
                    bundle.push_str(BEGIN);
                    bundle.extend(body.split_ascii_whitespace().flat_map(|line| ["\n", line]));
                    bundle.extend(["\n", END, "\n"]);
                }
            }
        }
        Self(bundle)
    }

    pub fn pem(&self) -> &str {
        &self.0
    }

    pub fn store(&self) -> RootCertStore {
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(certificates(&self.0));
        store
    }
}

pub fn certificates(pem: &str) -> Vec<CertificateDer<'static>> {
    CertificateDer::pem_slice_iter(pem.as_bytes())
        .flatten()
        .collect()
}
