//! The signing key behind `identity.mode = "local"`.

use std::path::{Path, PathBuf};

use anyhow::anyhow;
use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::{Value, json};
use toolshed_dispatcher::store::state_dir;

pub(crate) struct LocalKey {
    pair: Ed25519KeyPair,
    /// The public half, for Envoy.
    pub(crate) jwks_file: PathBuf,
}

impl LocalKey {
    pub(crate) fn open(state_dir: &Path) -> anyhow::Result<Self> {
        let path = state_dir.join("signing-key.der");
        let stored = state_dir::read_or_create(&path, || {
            let made = Ed25519KeyPair::generate_pkcs8(&SystemRandom::new());
            anyhow::Ok(made.map_err(|_| anyhow!("cannot make a signing key"))?.as_ref().to_vec())
        })?;
        let pair = Ed25519KeyPair::from_pkcs8(&stored)
            .map_err(|_| anyhow!("{} is damaged; delete it to make a new key", path.display()))?;
        let key = json!({ "kty": "OKP", "crv": "Ed25519", "alg": "EdDSA", "x": encode(pair.public_key()) });
        let (jwks, jwks_file) = (json!({ "keys": [key] }).to_string(), state_dir.join("jwks.json"));
        if std::fs::read_to_string(&jwks_file).ok().as_ref() != Some(&jwks) {
            state_dir::replace(&jwks_file, jwks.as_bytes())?;
        }
        Ok(Self { pair, jwks_file })
    }

    pub(crate) fn sign(&self, claims: &Value) -> String {
        let signed =
            format!("{}.{}", encode(r#"{"alg":"EdDSA","typ":"JWT"}"#), encode(claims.to_string()));
        format!("{signed}.{}", encode(self.pair.sign(signed.as_bytes())))
    }
}

fn encode(bytes: impl AsRef<[u8]>) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(bytes)
}
