//! Reading through one layer of JSON escapes, in text that need not be valid JSON.

use std::sync::LazyLock;

use memchr::memmem::Finder;
use toolshed_mcp::json::escapes::escapes;
pub(super) use toolshed_mcp::json::escapes::undo;

use super::MARKER;
use crate::edits::{Edit, merged};

static SLASH: LazyLock<Finder> = LazyLock::new(|| Finder::new(br"\/"));
static LATIN: LazyLock<Finder> = LazyLock::new(|| Finder::new(br"\u00"));

/// Whether escapes, at any depth, could be spelling out letters, digits or slashes.
pub(super) fn may_spell_ascii(text: &str) -> bool {
    let first_escape = memchr::memchr(b'\\', text.as_bytes()).unwrap_or(text.len());
    let bytes = text.as_bytes().get(first_escape..).unwrap_or_default();
    let is_ascii = |at: usize| matches!(bytes.get(at + 4), Some(b'2'..=b'7'));
    SLASH.find(bytes).is_some() || LATIN.find_iter(bytes).any(is_ascii)
}

/// Each span of `text` between two quotes that has a backslash, and where it starts.
pub(super) fn find_escaped_spans(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let bytes = text.as_bytes();
    let mut end = 0;
    std::iter::from_fn(move || {
        let first = end + memchr::memchr(b'\\', bytes.get(end..)?)?;
        let start = memchr::memrchr(b'"', bytes.get(..first)?).map_or(0, |quote| quote + 1);
        end = first;
        while bytes.get(end) == Some(&b'\\') {
            let next = bytes.get(end + 2..).and_then(|rest| memchr::memchr2(b'\\', b'"', rest));
            end = next.map_or(bytes.len(), |next| end + 2 + next);
        }
        Some((start, text.get(start..end)?))
    })
}

/// Turns edits of the unescaped text into edits of its `spelling`.
pub(super) fn lift(edits: Vec<Edit>, spelling: &str) -> impl Iterator<Item = Edit> {
    let mut escapes = escapes(spelling).peekable();
    let mut extra = 0;
    let mut locate = move |offset: usize| {
        while let Some((range, character)) = escapes.next_if(|(at, _)| at.start < offset + extra) {
            extra += range.len() - character.len_utf8();
        }
        offset + extra
    };
    merged(edits).into_iter().map(move |Edit { range, mut with }| {
        if with != MARKER {
            with = json_escape::token::escape_str(&with).collect::<String>().into();
        }
        Edit { range: locate(range.start)..locate(range.end), with }
    })
}
