//! Short names for cached things, made from what they depend on.

use sha2::{Digest, Sha256};

/// Hashes `parts` into 24 hexadecimal digits. Each part's length is hashed too, so it matters where
/// one ends and the next begins.
pub fn key<T: AsRef<[u8]>>(parts: impl IntoIterator<Item = T>) -> String {
    let mut digest = Sha256::new();
    for part in parts {
        digest.update((part.as_ref().len() as u64).to_be_bytes());
        digest.update(part);
    }
    hex::encode(&digest.finalize()[..12])
}
