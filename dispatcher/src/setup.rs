//! Reading what the dispatcher starts from: its files and its secrets.

use std::path::{Path, PathBuf};
use std::{fs, io};

use secrecy::{ExposeSecret, SecretString};
use toolshed_config::document::{Problems, Source};
use toolshed_config::settings::Settings;
use toolshed_filter::link::{PREVIOUS_SECRET_ENV, SECRET_ENV};
use toolshed_registry::model::Registry;

const MAX_FILE_BYTES: u64 = 256 << 20;
const MIN_PROOF_BYTES: usize = 16;

#[derive(Debug, thiserror::Error)]
pub enum SetupError {
    #[error(transparent)]
    Invalid(#[from] Problems),
    #[error("cannot use {}: {cause}", path.display())]
    File { path: PathBuf, cause: io::Error },
    #[error("the environment variable {0} is not set")]
    MissingVariable(String),
    #[error("{what} is unusable: {cause}")]
    Unusable { what: String, cause: String },
    #[error("provider `{0}`: {1}")]
    Provider(String, Box<SetupError>),
    #[error("{}", .0.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n"))]
    Several(Vec<SetupError>),
}

impl SetupError {
    pub fn file(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::File { path: path.to_owned(), cause }
    }

    /// Whether a file was read and found wrong, as opposed to something being out of reach.
    pub fn is_invalid_file(&self) -> bool {
        match self {
            Self::Several(errors) => errors.iter().any(Self::is_invalid_file),
            error => matches!(error, Self::Invalid(_)),
        }
    }

    pub fn unusable(what: impl ToString, cause: impl ToString) -> Self {
        Self::Unusable { what: what.to_string(), cause: cause.to_string() }
    }
}

pub fn load_settings(path: &Path) -> Result<Settings, SetupError> {
    Ok(Settings::load(&read_source(path)?)?)
}

/// Loads the settings and their registry, and reports the mistakes of both.
pub fn load(path: &Path) -> Result<(Settings, Registry), SetupError> {
    let mut problems = Problems::default();
    let Some(settings) = Settings::read(&read_source(path)?, &mut problems) else {
        return Err(problems.into());
    };
    let sources = registry_sources(&settings.registry);
    match sources.and_then(|sources| Ok(Registry::load_for(&settings, &sources)?)) {
        Ok(registry) => Ok((settings, problems.or(Some(registry))?)),
        Err(error) if problems.0.is_empty() => Err(error),
        Err(error) => Err(SetupError::Several(vec![problems.into(), error])),
    }
}

pub fn registry_sources(path: &Path) -> Result<Vec<Source>, SetupError> {
    let files = registry_files(path)?;
    if files.is_empty() {
        return Err(SetupError::unusable(path.display(), "the folder has no .json file"));
    }
    files.iter().map(|file| read_source(file)).collect()
}

/// What is left of a registry that cannot be read whole, or `None` if `path` itself is gone. A file
/// that cannot be read is given as empty, and so as invalid. A dangling link is a removed file.
pub(crate) fn read_remaining_sources(path: &Path) -> Option<Vec<Source>> {
    let mut files = path.exists().then(|| registry_files(path))?.ok()?;
    files.retain(|file| file.try_exists().unwrap_or(true));
    let read_or_empty =
        |file: PathBuf| read_source(&file).unwrap_or(Source { path: file, bytes: Vec::new() });
    Some(files.into_iter().map(read_or_empty).collect())
}

/// One file, or every `.json` file of a folder in order of name.
pub(crate) fn registry_files(path: &Path) -> Result<Vec<PathBuf>, SetupError> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let entries =
        fs::read_dir(path).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut files: Vec<PathBuf> = entries.map_err(SetupError::file(path))?;
    // Editors' lock files and a ConfigMap's own links start with a dot.
    let is_hidden = |file: &Path| {
        file.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
    };
    files
        .retain(|file| file.extension().is_some_and(|ending| ending == "json") && !is_hidden(file));
    files.sort();
    Ok(files)
}

pub fn read_source(path: &Path) -> Result<Source, SetupError> {
    if fs::metadata(path).is_ok_and(|file| file.len() > MAX_FILE_BYTES) {
        return Err(SetupError::unusable(
            path.display(),
            format!("it is over {MAX_FILE_BYTES} bytes"),
        ));
    }
    Ok(Source { path: path.to_owned(), bytes: fs::read(path).map_err(SetupError::file(path))? })
}

/// A variable's value, without the line break that secret stores often add.
pub fn secret(name: &str) -> Result<SecretString, SetupError> {
    match std::env::var(name).as_deref().map(str::trim) {
        Ok("") | Err(_) => Err(SetupError::MissingVariable(name.to_owned())),
        Ok(value) => Ok(value.into()),
    }
}

/// The filter's secret and, during a rotation, the one before it.
pub fn filter_proofs() -> Result<Vec<SecretString>, SetupError> {
    let long_enough = |name: &str, proof: SecretString| {
        let cause = format_args!("it needs at least {MIN_PROOF_BYTES} characters");
        let is_long = proof.expose_secret().len() >= MIN_PROOF_BYTES;
        is_long.then_some(proof).ok_or_else(|| SetupError::unusable(name, cause))
    };
    let mut proofs = vec![long_enough(SECRET_ENV, secret(SECRET_ENV)?)?];
    if let Ok(previous) = secret(PREVIOUS_SECRET_ENV) {
        proofs.push(long_enough(PREVIOUS_SECRET_ENV, previous)?);
    }
    Ok(proofs)
}
