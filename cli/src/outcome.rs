//! How a command ends.

/// How a command that could run ended.
pub(crate) enum Answer {
    Yes,
    /// Denied, missing, drifted or invalid.
    No,
    /// That of the command that was run.
    Status(u8),
}

impl From<bool> for Answer {
    fn from(is_yes: bool) -> Self {
        if is_yes { Self::Yes } else { Self::No }
    }
}

/// A negative answer that ends a command early.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Refused(pub(crate) String);
