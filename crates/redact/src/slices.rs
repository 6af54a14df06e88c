//! Slicing helpers. Every finder works on slices of one text, and reports a secret as a slice.
//!
//! A byte predicate must give the same answer for all non-ASCII bytes, so that no character is split.

use std::ops::Range;

pub(super) const BLANKS: [char; 2] = [' ', '\t'];
pub(super) const QUOTES: [char; 3] = ['"', '\'', '`'];

/// The position of `part` in `text`, of which it is a slice.
pub(super) fn range_in(text: &str, part: &str) -> Range<usize> {
    let start = part.as_ptr().addr().saturating_sub(text.as_ptr().addr());
    start..start + part.len()
}

/// What follows `part` in `text`, of which it is a slice.
pub(super) fn text_after<'t>(text: &'t str, part: &str) -> &'t str {
    text.get(range_in(text, part).end..).unwrap_or_default()
}

/// What precedes `part` in `text`, of which it is a slice.
pub(super) fn text_before<'t>(text: &'t str, part: &str) -> &'t str {
    text.get(..range_in(text, part).start).unwrap_or_default()
}

/// The longest prefix whose bytes satisfy `predicate`, and the rest.
pub(super) fn split_while(text: &str, predicate: impl Fn(u8) -> bool) -> (&str, &str) {
    let length = text.bytes().position(|byte| !predicate(byte)).unwrap_or(text.len());
    text.split_at_checked(length).unwrap_or_default()
}

pub(super) fn prefix_while(text: &str, predicate: impl Fn(u8) -> bool) -> &str {
    split_while(text, predicate).0
}

pub(super) fn suffix_while(text: &str, predicate: impl Fn(u8) -> bool) -> &str {
    let start = text.bytes().rposition(|byte| !predicate(byte)).map_or(0, |index| index + 1);
    text.get(start..).unwrap_or_default()
}

/// The first `max_bytes` bytes, less a split character.
pub(super) fn head(text: &str, max_bytes: usize) -> &str {
    (0..=max_bytes.min(text.len())).rev().find_map(|end| text.get(..end)).unwrap_or_default()
}

/// The last `max_bytes` bytes, less a split character.
pub(super) fn tail(text: &str, max_bytes: usize) -> &str {
    let first = text.len().saturating_sub(max_bytes);
    (first..=text.len()).find_map(|start| text.get(start..)).unwrap_or_default()
}

/// The text up to its first line break.
pub(super) fn first_line(text: &str) -> &str {
    text.get(..memchr::memchr2(b'\n', b'\r', text.as_bytes()).unwrap_or(text.len())).unwrap_or(text)
}

/// The text after its last line break.
pub(super) fn last_line(text: &str) -> &str {
    let start = memchr::memrchr(b'\n', text.as_bytes()).map_or(0, |index| index + 1);
    text.get(start..).unwrap_or(text)
}

pub(super) fn strip_prefix_ignore_case<'t>(text: &'t str, prefix: &str) -> Option<&'t str> {
    let (start, rest) = text.split_at_checked(prefix.len())?;
    start.eq_ignore_ascii_case(prefix).then_some(rest)
}

pub(super) fn strip_suffix_ignore_case<'t>(text: &'t str, suffix: &str) -> Option<&'t str> {
    let (rest, end) = text.split_at_checked(text.len().checked_sub(suffix.len())?)?;
    end.eq_ignore_ascii_case(suffix).then_some(rest)
}

/// Whether `word` is in `list`, in any letter case.
pub(super) fn is_one_of(word: &str, list: &[&str]) -> bool {
    list.iter().any(|entry| entry.len() == word.len() && entry.eq_ignore_ascii_case(word))
}

pub(super) fn is_identifier_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_'
}

pub(super) fn is_base64_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'+' | b'/' | b'=')
}

/// A value is classified by its first bytes, which bounds the work for each name.
pub(super) const SAMPLE_BYTES: usize = 128;
