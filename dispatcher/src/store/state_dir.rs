//! Secrets that Toolshed makes for itself, in files that only their owner may read.

use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use secrecy::SecretString;
use tempfile::NamedTempFile;

use crate::random;
use crate::setup::SetupError;

pub fn random_secret() -> SecretString {
    random::hex::<32>().into()
}

/// Reads a file, making it on first use. Processes that race agree on one.
pub fn read_or_create<E: From<SetupError>>(
    path: &Path,
    make: impl FnOnce() -> Result<Vec<u8>, E>,
) -> Result<Vec<u8>, E> {
    if !path.exists() {
        let content = make()?;
        match draft(path, &content).and_then(|draft| Ok(draft.persist_noclobber(path)?)) {
            Err(error) if !path.exists() => return Err(SetupError::file(path)(error).into()),
            _ => {}
        }
    }
    Ok(fs::read(path).map_err(SetupError::file(path))?)
}

/// Replaces a file so that no reader sees half of it.
pub fn replace(path: &Path, content: &[u8]) -> Result<(), SetupError> {
    let replaced = draft(path, content).and_then(|draft| Ok(draft.persist(path)?));
    replaced.map(drop).map_err(SetupError::file(path))
}

/// Whether there was such a file.
pub fn remove(path: &Path) -> Result<bool, SetupError> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
        removed => removed.map(|()| true).map_err(SetupError::file(path)),
    }
}

/// Makes whatever is missing of a folder's path, closed to other users.
pub fn create_folder(path: &Path) -> io::Result<()> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Creates a directory, and locks it against other processes until the file is closed.
pub(crate) fn lock_directory(path: &Path) -> io::Result<fs::File> {
    create_folder(path)?;
    let directory = fs::File::open(path)?;
    directory.lock().map(|()| directory)
}

pub(crate) fn draft(path: &Path, content: &[u8]) -> io::Result<NamedTempFile> {
    let folder = path.parent().unwrap_or(Path::new("."));
    create_folder(folder)?;
    let mut draft = NamedTempFile::new_in(folder)?;
    draft.write_all(content)?;
    draft.as_file().sync_data().map(|()| draft)
}
