//! The encrypted form of a personal credential: a version byte, a nonce, the ciphertext and its tag.

use std::sync::Arc;

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use secrecy::{ExposeSecret, SecretString};

use super::Owner;
use crate::random;

pub(super) const KEY_BYTES: usize = 32;
/// The plaintext is the value. Release 0.1.0 wrote these.
const LEGACY_VERSION: u8 = 1;
/// The plaintext is the time of storing, the origin and the value, separated by spaces.
const CURRENT_VERSION: u8 = 2;

pub(super) struct Record {
    pub(super) value: SecretString,
    /// `None` in a legacy record.
    pub(super) metadata: Option<Metadata>,
}

pub(super) struct Metadata {
    pub(super) stored_at_ms: u64,
    /// The provider's scheme, host and port when the user stored the value.
    pub(super) origin: String,
}

impl Record {
    pub(super) fn get_stored_at_ms(&self) -> u64 {
        self.metadata.as_ref().map_or(0, |metadata| metadata.stored_at_ms)
    }
}

#[derive(Clone)]
pub(super) struct Key(Arc<LessSafeKey>);

impl Key {
    pub(super) fn new(bytes: &[u8]) -> Option<Self> {
        Some(Self(LessSafeKey::new(UnboundKey::new(&AES_256_GCM, bytes).ok()?).into()))
    }

    pub(super) fn encrypt(&self, owner: &Owner, record: &Record) -> Option<Vec<u8>> {
        let value = record.value.expose_secret();
        let (version, mut text) = match &record.metadata {
            Some(Metadata { stored_at_ms, origin }) => {
                (CURRENT_VERSION, format!("{stored_at_ms} {origin} {value}").into_bytes())
            }
            None => (LEGACY_VERSION, Vec::from(value)),
        };
        let nonce = random::bytes::<NONCE_LEN>();
        let unique = Nonce::assume_unique_for_key(nonce);
        self.0.seal_in_place_append_tag(unique, build_aad(version, owner)?, &mut text).ok()?;
        Some([&[version][..], &nonce, &text].concat())
    }

    pub(super) fn decrypt(&self, owner: &Owner, encrypted: &[u8]) -> Option<Record> {
        let (&version, rest) = encrypted.split_first()?;
        let (nonce, sealed) = rest.split_first_chunk()?;
        let (nonce, mut text) = (Nonce::assume_unique_for_key(*nonce), sealed.to_vec());
        let text = self.0.open_in_place(nonce, build_aad(version, owner)?, &mut text).ok()?;
        let text = str::from_utf8(text).ok()?;
        if version == LEGACY_VERSION {
            return Some(Record { value: text.into(), metadata: None });
        }
        let (stored_at_ms, rest) = text.split_once(' ')?;
        let (origin, value) = rest.split_once(' ')?;
        let metadata = Metadata { stored_at_ms: stored_at_ms.parse().ok()?, origin: origin.into() };
        Some(Record { value: value.into(), metadata: Some(metadata) })
    }
}

pub(super) fn is_legacy(encrypted: &[u8]) -> bool {
    encrypted.first() == Some(&LEGACY_VERSION)
}

/// Authenticates the owner and the version, so that a moved or relabelled record does not decrypt.
fn build_aad(version: u8, owner: &Owner) -> Option<Aad<String>> {
    match version {
        LEGACY_VERSION => Some(Aad::from(owner.0.clone())),
        CURRENT_VERSION => Some(Aad::from(format!("{version}:{}", owner.0))),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_decrypts_only_for_its_key_user_provider_and_version() {
        let (key, owner) = (Key::new(&[1; KEY_BYTES]).unwrap(), Owner::new("ab", "c"));
        let metadata = Some(Metadata { stored_at_ms: 7, origin: "https://a".into() });
        let record = Record { value: "two words".into(), metadata };
        let encrypted = key.encrypt(&owner, &record).unwrap();
        let decrypted = key.decrypt(&owner, &encrypted).unwrap();
        assert_eq!(
            (decrypted.value.expose_secret(), decrypted.get_stored_at_ms()),
            ("two words", 7)
        );
        assert_ne!(key.encrypt(&owner, &record).unwrap(), encrypted);
        for (user, provider) in [("other", "c"), ("ab", "other"), ("a", "bc")] {
            assert!(key.decrypt(&Owner::new(user, provider), &encrypted).is_none());
        }
        assert!(Key::new(&[2; KEY_BYTES]).unwrap().decrypt(&owner, &encrypted).is_none());
        for index in [0, NONCE_LEN + 1] {
            let mut altered = encrypted.clone();
            altered[index] ^= CURRENT_VERSION ^ LEGACY_VERSION;
            assert!(key.decrypt(&owner, &altered).is_none());
        }
    }
}
