//! The key of a task's certificate authority.
//!
//! Every task needs one before it starts. It is not made with aws-lc, which the TLS connections use,
//! because that library can spend 40 ms gathering entropy before its first random number. This key
//! comes straight from the kernel's random numbers, and its signatures need none (RFC 6979).

use p256::EncodedPoint;
use p256::ecdsa::signature::Signer;
use p256::ecdsa::{DerSignature, SigningKey};
use rcgen::{Error, PKCS_ECDSA_P256_SHA256, SignatureAlgorithm};
use serde::{Deserialize, Serialize};

pub(super) struct AuthorityKey {
    private: SigningKey,
    public: EncodedPoint,
}

/// The private key of a task's authority, for the proxy of a live copy. The programs that run in
/// such a copy have already read the certificate that they trust.
#[derive(Clone, Serialize, Deserialize)]
pub struct SharedAuthority([u8; 32]);

impl AuthorityKey {
    pub fn generate() -> Result<Self, Error> {
        loop {
            let mut bytes = [0; 32];
            getrandom::fill(&mut bytes).map_err(|_| Error::KeyGenerationUnavailable)?;
            // About one number in four billion is too large to be a key.
            if let Ok(key) = Self::from_shared(&SharedAuthority(bytes)) {
                return Ok(key);
            }
        }
    }

    pub fn from_shared(shared: &SharedAuthority) -> Result<Self, Error> {
        let private = SigningKey::from_slice(&shared.0).map_err(|_| Error::CouldNotParseKeyPair)?;
        let public = private.verifying_key().to_encoded_point(false);
        Ok(Self { private, public })
    }

    pub fn share(&self) -> SharedAuthority {
        SharedAuthority(self.private.to_bytes().into())
    }
}

impl rcgen::PublicKeyData for AuthorityKey {
    fn der_bytes(&self) -> &[u8] {
        self.public.as_bytes()
    }

    fn algorithm(&self) -> &'static SignatureAlgorithm {
        &PKCS_ECDSA_P256_SHA256
    }
}

impl rcgen::SigningKey for AuthorityKey {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, Error> {
        let signed: Result<DerSignature, _> = self.private.try_sign(message);
        Ok(signed.map_err(|_| Error::RemoteKeyError)?.as_bytes().into())
    }
}
