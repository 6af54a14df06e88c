//! Ready-made values, for unit tests and fuzz targets.

use crate::document::Source;

pub fn source(path: &str, text: &str) -> Source {
    Source { path: path.into(), bytes: text.into() }
}
