//! Compiling this crate's fixed regular expressions.

use regex::bytes::{Regex, RegexBuilder};

#[expect(clippy::expect_used, reason = "the patterns are constants, and tests use each")]
pub(super) fn compile(pattern: &str) -> Regex {
    RegexBuilder::new(pattern).unicode(false).build().expect("a valid pattern")
}
