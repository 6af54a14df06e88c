//! Parsing of files with source positions, and the settings.

pub mod document;
#[cfg(any(test, feature = "fixtures"))]
pub mod fixtures;
pub mod settings;
