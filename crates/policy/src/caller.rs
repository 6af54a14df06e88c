//! Callers. A caller is one agent acting for one user, or for none.

use std::fmt;

use sha2::{Digest, Sha256};

/// A verified identity. It is also part of the link's protobuf messages.
#[derive(Clone, PartialEq, Eq, Hash, prost::Message)]
pub struct Caller {
    #[prost(string, tag = "1")]
    pub agent: String,
    #[prost(string, optional, tag = "2")]
    pub user: Option<String>,
    #[prost(string, repeated, tag = "3")]
    pub groups: Vec<String>,
    #[prost(string, repeated, tag = "4")]
    pub scopes: Vec<String>,
    /// The identity provider omitted the groups from the token because there are too many.
    #[prost(bool, tag = "5")]
    pub has_unknown_groups: bool,
}

/// A caller's fixed-size name. It is the same on every replica, and part of the names of Redis keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CallerId(u128);

impl CallerId {
    pub fn new(Caller { agent, user, .. }: &Caller) -> Self {
        // 0xff occurs in no UTF-8 text, so no two callers give the same bytes.
        let hasher = Sha256::new().chain_update(agent);
        let hasher =
            user.iter().fold(hasher, |it, user| it.chain_update([0xff]).chain_update(user));
        Self(hasher.finalize().first_chunk().copied().map_or(0, u128::from_be_bytes))
    }
}

impl fmt::Display for CallerId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        data_encoding::HEXLOWER.encode_write(&self.0.to_be_bytes(), f)
    }
}
