//! How a command finds the gateways that run from its settings file: each leaves a note in `state_dir`.

use std::fs::{self, File, TryLockError};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use toolshed_mcp::digest;

use crate::random;
use crate::setup::SetupError;
use crate::store::state_dir;

#[derive(Serialize, Deserialize)]
pub struct Note {
    pub address: SocketAddr,
    pub operator_token: Option<String>,
}

/// The note is locked while its gateway lives. One that a killed gateway left behind is not, so no
/// token is ever sent to whatever has taken its port.
pub(super) struct Posted {
    path: PathBuf,
    _lock: File,
}

impl Note {
    pub fn find(state_dir: &Path, config: &Path) -> Vec<Self> {
        let live = notes_of(state_dir, config).filter(|path| is_abandoned(path) == Some(false));
        live.filter_map(|path| serde_json::from_slice(&fs::read(path).ok()?).ok()).collect()
    }

    pub(super) fn post(&self, state_dir: &Path, config: &Path) -> Result<Posted, SetupError> {
        for abandoned in notes_of(state_dir, config).filter(|path| is_abandoned(path) == Some(true))
        {
            let _ = fs::remove_file(abandoned);
        }
        let path = state_dir.join(format!("{}{}.json", prefix(config), random::hex::<4>()));
        let write = || {
            let draft = state_dir::draft(&path, &serde_json::to_vec(self)?)?;
            draft.as_file().lock()?;
            Ok(draft.persist(&path)?)
        };
        Ok(Posted { _lock: write().map_err(SetupError::file(state_dir))?, path })
    }
}

impl Drop for Posted {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

fn notes_of(state_dir: &Path, config: &Path) -> impl Iterator<Item = PathBuf> {
    let (entries, prefix) =
        (fs::read_dir(state_dir).into_iter().flatten().flatten(), prefix(config));
    entries
        .filter(move |entry| entry.file_name().to_string_lossy().starts_with(&prefix))
        .map(|entry| entry.path())
}

fn is_abandoned(note: &Path) -> Option<bool> {
    match File::open(note).ok()?.try_lock_shared() {
        Ok(()) => Some(true),
        Err(TryLockError::WouldBlock) => Some(false),
        Err(TryLockError::Error(_)) => None,
    }
}

/// Several settings files may share a `state_dir`. Only the folder is resolved, since the file
/// itself may be a link that a ConfigMap swaps.
fn prefix(config: &Path) -> String {
    let folder = config.with_file_name(".").canonicalize().unwrap_or_default();
    let parts = [folder.as_os_str(), config.file_name().unwrap_or_default()];
    format!("admin-{:.12}-", digest::of_parts(parts.map(|part| part.as_encoded_bytes())))
}
