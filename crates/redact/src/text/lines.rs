//! Lines as tools show them: after a line number, a file name or the marker of a diff.

use std::sync::LazyLock;

use regex::bytes::Regex;
use toolshed_mcp::text::without_bom;

use super::MAX_CONTEXT_BYTES;
use crate::patterns::compile;
use crate::slices::{BLANKS, head, split_while};

static FRAMING: LazyLock<Regex> = LazyLock::new(|| {
    compile(
        r"(?x) ^ (?:
          [\w./@+~\\-]*? [./] [\w./@+~\\-]*? (?: :\d+: (?:\d+:)? | -\d+- )  # grep -n
        | [\w./@+~\\-]* (?: / [\w.-]+ | \. (?:ya?ml|env|ini|conf|properties|toml) ) :  # grep
        | \x20* \d+ (?: [:\t-] | \xe2\x86\x92 | \x20* (?: \| | \xe2\x94\x82 ) | \x20\x20 )
        | [<>] \x20
        )",
    )
});

/// A line without its framing.
#[derive(Clone, Copy)]
pub(super) struct Line<'t> {
    /// The column of the content. A diff's marker and a sequence's dash count as indentation.
    pub indent: usize,
    /// Whether it starts an item of a YAML sequence.
    pub is_item: bool,
    pub content: &'t str,
}

impl<'t> Line<'t> {
    pub(super) fn parse(line: &'t str) -> Self {
        let unframed = strip_framing(line.trim_end_matches(['\r', '\n']));
        let unmarked = unframed.strip_prefix(['+', '-']).unwrap_or(unframed);
        let (_, rest) = split_while(unmarked, |byte| matches!(byte, b' ' | b'\t'));
        let item = rest.strip_prefix("- ").map(str::trim_ascii_start);
        let content = item.unwrap_or(rest);
        let indent = unframed.len() - content.len();
        let is_item = item.is_some() || unframed.starts_with("- ") && indent == 2;
        Self { indent, is_item, content: content.trim_ascii_end() }
    }

    pub(super) fn is_blank(&self) -> bool {
        self.content.is_empty() || self.content.starts_with('#')
    }

    /// The key and the text of the value in `key: value`.
    pub(super) fn split_entry(&self) -> Option<(&'t str, &'t str)> {
        let entry = self.content.split_once(": ");
        let (key, value) =
            entry.or_else(|| self.content.split_once(':').filter(|e| e.1.is_empty()))?;
        Some((key.trim_matches(['"', '\'', ' ']), value.trim_ascii_start()))
    }
}

pub(super) fn strip_framing(line: &str) -> &str {
    let line = without_bom(line);
    let framing = FRAMING.find(head(line, MAX_CONTEXT_BYTES).as_bytes());
    let rest = line.get(framing.map_or(0, |framing| framing.end())..).unwrap_or(line);
    // `app.kubernetes.io/name: web` is a YAML entry, and not a file name with its line.
    let is_entry = framing
        .is_some_and(|framing| !framing.as_bytes().iter().any(u8::is_ascii_digit))
        && (rest.is_empty() || rest.starts_with(' ') && !rest.contains([':', '=']));
    if is_entry { line } else { rest }
}

/// Whether a name that follows `before` is the first thing on its line, or in its comment.
pub(super) fn starts_line(before: &str) -> bool {
    let content = Line::parse(before).content.trim_start_matches(['#', ';', '-', ' ']);
    matches!(content, "" | "export" | "set" | "SET" | "ENV" | "ARG")
}

/// Whether a line defines a macro or a type in C, where only a string literal is data.
pub(super) fn is_c_definition(line: &str) -> bool {
    let line = line.trim_ascii_start();
    let directive = line.strip_prefix('#').map(str::trim_ascii_start);
    let definition = directive.and_then(|directive| directive.strip_prefix("define"));
    definition.or(line.strip_prefix("typedef")).is_some_and(|rest| rest.starts_with(BLANKS))
}

/// The lines after the one that `rest` is the end of.
pub(super) fn following_lines(rest: &str) -> impl Iterator<Item = Line<'_>> {
    rest.split('\n').skip(1).map(Line::parse)
}
