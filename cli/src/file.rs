//! Writing files that belong to the user.

use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, ensure};
use toolshed_config::document::Source;

pub(crate) fn write(path: &Path, content: impl AsRef<[u8]>) -> anyhow::Result<()> {
    fs::write(path, content).with_context(|| cannot_write(path))
}

/// Saves `source` unless its file is no longer as it was `before`. This is atomic, as a running
/// gateway may be reading. A link stays a link, and a file keeps its mode.
pub(crate) fn save(source: &Source, before: Option<&Source>) -> anyhow::Result<()> {
    replace(source, before).with_context(|| cannot_write(&source.path))
}

pub(crate) fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

fn replace(source: &Source, before: Option<&Source>) -> anyhow::Result<()> {
    let path = fs::canonicalize(&source.path).unwrap_or_else(|_| source.path.clone());
    let folder = path.parent().unwrap_or(Path::new("."));
    let mut draft = tempfile::Builder::new()
        .permissions(PermissionsExt::from_mode(0o666))
        .tempfile_in(folder)?;
    draft.write_all(&source.bytes)?;
    draft.as_file().sync_all()?;
    match before {
        Some(before) => {
            ensure!(
                fs::read(&path)? == before.bytes,
                "it was edited meanwhile; run the command again"
            );
            draft.as_file().set_permissions(fs::metadata(&path)?.permissions())?;
            draft.persist(&path)?
        }
        None => draft.persist_noclobber(&path)?,
    };
    Ok(())
}
