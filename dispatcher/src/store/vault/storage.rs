//! Encrypted records by owner, in Redis or in a directory.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::{fs, io};

use redis::{Cmd, Script};

use super::{Owner, report_file_error};
use crate::setup::SetupError;
use crate::store::redis::{Redis, Unavailable};
use crate::store::state_dir;

static REPLACE: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("replace.lua")));

pub(super) enum Storage {
    Redis { redis: Redis, key_prefix: String },
    Directory(PathBuf),
}

impl Storage {
    pub(super) async fn read(&self, owner: &Owner) -> Result<Option<Vec<u8>>, Unavailable> {
        match self {
            Self::Redis { redis, key_prefix } => {
                redis.query(Cmd::get(format!("{key_prefix}{}", owner.0))).await
            }
            Self::Directory(directory) => {
                read_if_present(&directory.join(&owner.0)).map_err(report_file_error)
            }
        }
    }

    /// Writes `next`, or removes the record, if it is still `expected`. Returns whether it was.
    pub(super) async fn replace(
        &self,
        owner: &Owner,
        expected: Option<Vec<u8>>,
        next: Option<Vec<u8>>,
    ) -> Result<bool, Unavailable> {
        match self {
            Self::Redis { redis, key_prefix } => {
                let mut script = REPLACE.key(format!("{key_prefix}{}", owner.0));
                redis.run(script.arg(expected.unwrap_or_default()).arg(next)).await
            }
            Self::Directory(directory) => {
                let (directory, name) = (directory.clone(), owner.0.clone());
                let replace = move || replace_file(&directory, &name, expected, next);
                let replaced = tokio::task::spawn_blocking(replace).await;
                replaced.map_err(report_file_error)?.map_err(report_file_error)
            }
        }
    }

    pub(super) async fn list_owners(&self) -> Result<Vec<Owner>, Unavailable> {
        let names = match self {
            Self::Redis { redis, key_prefix } => redis.scan(key_prefix).await?,
            Self::Directory(directory) if !directory.exists() => Vec::new(),
            Self::Directory(directory) => {
                let entries = fs::read_dir(directory).map_err(report_file_error)?.flatten();
                entries.filter_map(|entry| entry.file_name().into_string().ok()).collect()
            }
        };
        let is_digest = |name: &String| name.bytes().all(|byte| byte.is_ascii_hexdigit());
        Ok(names.into_iter().filter(is_digest).map(Owner).collect())
    }

    /// Returns the first origin that was pinned for `provider`, which is `origin` if there was none.
    pub(super) async fn pin_origin(
        &self,
        provider: &str,
        origin: &str,
    ) -> Result<String, Unavailable> {
        match self {
            Self::Redis { redis, .. } => {
                let key = redis.key(&format!("legacy-origin:{provider}"));
                redis.query::<()>(Cmd::set_nx(&key, origin)).await?;
                redis.query(Cmd::get(key)).await
            }
            Self::Directory(directory) => {
                let path = directory.join(format!("{provider}.legacy-origin"));
                let pinned =
                    state_dir::read_or_create(&path, || Ok::<_, SetupError>(origin.into()));
                let pinned = pinned.unwrap_or_else(|error| {
                    tracing::warn!(provider, "its origin is pinned only until a restart: {error}");
                    origin.into()
                });
                String::from_utf8(pinned).map_err(report_file_error)
            }
        }
    }
}

fn read_if_present(path: &Path) -> Result<Option<Vec<u8>>, SetupError> {
    match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        read => read.map(Some).map_err(SetupError::file(path)),
    }
}

fn replace_file(
    directory: &Path,
    name: &str,
    expected: Option<Vec<u8>>,
    next: Option<Vec<u8>>,
) -> Result<bool, SetupError> {
    // Several gateways may share a `state_dir`.
    let _lock = state_dir::lock_directory(directory).map_err(SetupError::file(directory))?;
    let path = directory.join(name);
    if read_if_present(&path)? != expected {
        return Ok(false);
    }
    match next {
        Some(content) => state_dir::replace(&path, &content)?,
        None => drop(state_dir::remove(&path)?),
    }
    Ok(true)
}
