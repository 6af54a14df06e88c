//! The keys that encrypt personal credentials.

use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use secrecy::ExposeSecret;
use toolshed_config::settings::Settings;

use super::record::{KEY_BYTES, Key};
use super::report_file_error;
use crate::random;
use crate::setup::{self, SetupError};
use crate::store::redis::Unavailable;
use crate::store::state_dir;

pub(super) enum Keys {
    /// The first key encrypts. Production has none if `credentials.key_env` is not set.
    Configured(Vec<Key>),
    /// Development's default: a key file that is created when it is first needed.
    Local(PathBuf),
}

impl Keys {
    pub(super) fn new(settings: &Settings) -> Result<Self, SetupError> {
        let (names, local_path) =
            (&settings.credentials, settings.state_dir.join("credentials.key"));
        if names.key_env.is_none() && !settings.is_production() {
            return Ok(Self::Local(local_path));
        }
        let names = names.key_env.iter().chain(&names.previous_key_env);
        let mut keys: Vec<_> =
            names.map(|name| read_key_variable(name)).collect::<Result<_, _>>()?;
        // Setting `key_env` in development is a rotation away from the local key.
        if !settings.is_production() {
            keys.extend(std::fs::read(local_path).ok().and_then(|bytes| Key::new(&bytes)));
        }
        Ok(Self::Configured(keys))
    }

    pub(super) fn load(&self) -> Result<Vec<Key>, Unavailable> {
        match self {
            Self::Configured(keys) => Ok(keys.clone()),
            Self::Local(path) => {
                Ok(vec![read_or_create_key_file(path).map_err(report_file_error)?])
            }
        }
    }

    pub(super) fn has_previous_key(&self) -> bool {
        matches!(self, Self::Configured(keys) if keys.len() > 1)
    }
}

fn read_key_variable(name: &str) -> Result<Key, SetupError> {
    let bytes = BASE64_STANDARD.decode(setup::secret(name)?.expose_secret()).ok();
    bytes.as_deref().and_then(Key::new).ok_or_else(|| {
        SetupError::unusable(name, "it must be 32 bytes in base64: `openssl rand -base64 32`")
    })
}

fn read_or_create_key_file(path: &Path) -> Result<Key, SetupError> {
    let generate = || Ok::<_, SetupError>(random::bytes::<KEY_BYTES>().into());
    Key::new(&state_dir::read_or_create(path, generate)?)
        .ok_or_else(|| SetupError::unusable(path.display(), "it is not a key of 32 bytes"))
}
