//! Replacements, gathered first and applied in one copy.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::ops::Range;

use toolshed_mcp::json::{Json, quoted};

use super::MARKER;
use crate::slices::range_in;

pub(super) struct Edit {
    pub range: Range<usize>,
    pub with: Cow<'static, str>,
}

impl Edit {
    pub(super) fn marker(range: Range<usize>) -> Self {
        Self { range, with: MARKER.into() }
    }

    /// Replaces `secret`, which is a slice of `text`.
    pub(super) fn remove(text: &str, secret: &str) -> Self {
        Self::marker(range_in(text, secret))
    }

    /// Puts the marker as a JSON string where another kind of value stood.
    pub(super) fn string(range: Range<usize>) -> Self {
        Self { range, with: quoted(MARKER).into() }
    }

    /// Replaces a whole value that was parsed from `source`.
    pub(super) fn value(value: &Json, source: &str) -> Self {
        let start = value.offset_in(source);
        let end = start + value.raw.len();
        match value.as_str() {
            Some(_) => Self::marker(start + 1..end - 1),
            None => Self::string(start..end),
        }
    }

    pub(super) fn shifted(self, by: usize) -> Self {
        Self { range: self.range.start + by..self.range.end + by, ..self }
    }

    pub(super) fn relative_to(self, start: usize) -> Self {
        Self { range: self.range.start - start..self.range.end - start, ..self }
    }
}

pub(super) fn apply(source: &str, edits: Vec<Edit>) -> Option<String> {
    if edits.is_empty() {
        return None;
    }
    let mut out = String::with_capacity(source.len() + MARKER.len());
    let mut copied = 0;
    for edit in merged(edits) {
        out.push_str(source.get(copied..edit.range.start).unwrap_or_default());
        out.push_str(&edit.with);
        copied = edit.range.end;
    }
    out.push_str(source.get(copied..).unwrap_or_default());
    Some(out)
}

/// In order, with each run of overlapping edits joined into its first.
pub(super) fn merged(mut edits: Vec<Edit>) -> Vec<Edit> {
    edits.sort_by_key(|edit| (edit.range.start, Reverse(edit.range.end)));
    edits.dedup_by(|next, kept| {
        let overlaps = next.range.start < kept.range.end;
        if overlaps {
            kept.range.end = kept.range.end.max(next.range.end);
        }
        overlaps
    });
    edits
}
