//! SHA-256 digests, as lower-case hex.

use serde::Serialize;
use sha2::{Digest, Sha256};

use crate::json::Json;

/// The digest of a sequence. No two sequences share one by having the same concatenation.
pub fn of_parts(parts: impl IntoIterator<Item = impl AsRef<[u8]>>) -> String {
    let mut hasher = Sha256::new();
    for part in parts {
        hasher.update((part.as_ref().len() as u64).to_be_bytes());
        hasher.update(part);
    }
    data_encoding::HEXLOWER.encode(&hasher.finalize())
}

/// The digest of one of our own types, all of which serialize without fail.
pub fn of_value(value: &impl Serialize) -> String {
    of_parts(serde_json::to_vec(value).ok())
}

/// What an approval or a policy engine knows the arguments by: the hash of their canonical form.
pub fn of_arguments(arguments: &Json) -> String {
    data_encoding::HEXLOWER.encode(&Sha256::digest(arguments.canonical()))
}
