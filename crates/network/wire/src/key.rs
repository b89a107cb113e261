use std::fmt;

use serde::{Deserialize, Serialize};

/// A shared secret: a node's key, or a ticket for one transfer. It prints only as its fingerprint.
#[derive(Clone, Serialize, Deserialize)]
pub struct Key([u8; 32]);

impl Key {
    /// # Panics
    /// If the system has no source of random numbers.
    pub fn random() -> Key {
        Key(random_bytes())
    }

    /// The key that a key file spells this way.
    pub fn from_text(text: &str) -> Key {
        Key(blake3::derive_key("Kernway link key, version 1", text.as_bytes()))
    }

    /// A short name that gives nothing away.
    pub fn fingerprint(&self) -> String {
        blake3::keyed_hash(&self.0, b"fingerprint").to_hex()[..12].to_owned()
    }

    pub(crate) fn bytes(&self) -> &[u8; 32] {
        &self.0
    }
}

/// # Panics
/// If the system has no source of random numbers.
pub fn random_bytes() -> [u8; 32] {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).expect("the system gives random numbers");
    bytes
}

impl PartialEq for Key {
    fn eq(&self, other: &Key) -> bool {
        // `Hash` compares in constant time.
        blake3::Hash::from(self.0) == other.0
    }
}

impl Eq for Key {}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "key {}", self.fingerprint())
    }
}
