//! Removing credentials from what a provider sends, and leaving every other byte as it was.
//!
//! `keywords` finds the positions worth a closer look. `document` reads the name and the value
//! there from parsed JSON, and `text` from any other format. `verdict` then decides from the name,
//! the syntax and the value together. `shapes` and `known` find the secrets that need no name.

mod blobs;
mod configuration;
mod constants;
mod document;
mod edits;
mod escapes;
mod keywords;
mod known;
mod names;
mod patterns;
mod private_keys;
mod shapes;
mod slices;
#[cfg(test)]
mod tests;
mod text;
mod values;
mod verdict;
mod words;
mod yaml;

use std::sync::LazyLock;

pub use blobs::is_base64;
pub use configuration::{header_holds_credential, holds_credential};
use edits::Edit;
use keywords::Keywords;
pub use known::{KnownSecrets, SecretTooLong};
use memchr::memmem::Finder;
pub use names::FieldRules;
use toolshed_mcp::json::Json;
use toolshed_mcp::text::without_bom;

pub const MARKER: &str = "[REDACTED:toolshed]";

/// How many layers of JSON escapes and base64 are decoded in one text. Each costs a pass.
const MAX_LAYERS: usize = 8;

#[derive(Clone, Copy)]
pub struct Redactor<'a> {
    pub fields: &'a FieldRules,
    pub secrets: &'a KnownSecrets,
}

impl Redactor<'_> {
    /// `json.raw` with secrets replaced and every other byte kept; `None` when nothing was found.
    /// The result is valid JSON with no repeated key.
    pub fn json(&self, json: &Json) -> Option<String> {
        edits::apply(json.raw, document::find_edits(self.start_pass(json.raw), json))
    }

    /// Like `json`, but `substitute` chooses the replacement of each string or number that has a
    /// secret. It receives the value and the redacted value, and returns JSON text.
    pub fn json_with(
        &self,
        json: &Json,
        substitute: &dyn Fn(&Json, &str) -> String,
    ) -> Option<String> {
        let edits = document::find_edits(self.start_pass(json.raw), json);
        edits::apply(json.raw, document::substitute_scalars(json, edits, substitute))
    }

    /// The same for free text, which may be or contain JSON.
    pub fn text(&self, text: &str) -> Option<String> {
        edits::apply(text, self.start_pass(text).scan_document(text))
    }

    fn start_pass(&self, source: &str) -> Pass<'_> {
        let is_exhaustive = self.secrets.may_occur_in(source)
            || shapes::may_occur_in(source)
            || escapes::may_spell_ascii(source);
        Pass { redactor: *self, is_exhaustive, is_test_string: false, remaining_layers: MAX_LAYERS }
    }
}

/// The search of one source, at one layer of its escapes.
#[derive(Clone, Copy)]
struct Pass<'a> {
    redactor: Redactor<'a>,
    /// Whether a secret may be where no keyword is. One search of the whole source for tokens and
    /// known secrets usually spares a search of each string and each layer.
    is_exhaustive: bool,
    /// Whether this layer is the content of a string literal in a test.
    is_test_string: bool,
    remaining_layers: usize,
}

impl Pass<'_> {
    fn enter_layer(self) -> Option<Self> {
        Some(Self { remaining_layers: self.remaining_layers.checked_sub(1)?, ..self })
    }

    /// Whether text with no keyword can be skipped. A tool's own field names have none.
    fn can_skip(self) -> bool {
        !self.is_exhaustive && self.redactor.fields.add.is_empty()
    }

    /// Searches a whole text, and keeps it valid if it is JSON or YAML.
    fn scan_document(self, text: &str) -> Vec<Edit> {
        if without_bom(text).trim_ascii_start().starts_with(['{', '[', '"']) {
            if self.can_skip() && Keywords::new(text).next().is_none() {
                return Vec::new();
            }
            if let Ok(json) = Json::parse(without_bom(text)) {
                let start = json.offset_in(text);
                let edits = document::find_edits(self, &json).into_iter();
                return edits.map(|edit| edit.shifted(start)).collect();
            }
        }
        yaml::preserve_structure(text, self.scan_text(text))
    }

    /// Searches `text` as it stands, then as it reads with a layer of escapes decoded.
    fn scan_text(self, text: &str) -> Vec<Edit> {
        let text::Findings { tests, mut edits, keyword_offsets } =
            text::scan(self.redactor, text, self.is_test_string);
        if self.is_exhaustive {
            edits.extend(self.redactor.secrets.find(text).into_iter().map(Edit::marker));
            edits.extend(shapes::find_tokens(text).iter().map(|token| Edit::remove(text, token)));
        }
        let is_worthwhile = !self.can_skip() || !keyword_offsets.is_empty();
        let Some(inner_pass) = self.enter_layer().filter(|_| is_worthwhile) else { return edits };
        let mut buffer = String::new();
        for (start, span) in escapes::find_escaped_spans(text) {
            let next_keyword =
                keyword_offsets.get(keyword_offsets.partition_point(|at| *at < start));
            let has_keyword = next_keyword.is_some_and(|offset| *offset < start + span.len());
            if (has_keyword || !self.can_skip())
                && let Some(decoded) = escapes::undo(span, &mut buffer)
            {
                // Only a string can hold a document of its own.
                let is_string = start > 0 && start + span.len() < text.len();
                let scan_span = |pass: Self| {
                    if is_string { pass.scan_document(decoded) } else { pass.scan_text(decoded) }
                };
                let mut found = scan_span(inner_pass);
                // Most spans hold no secret, and need no search for a test.
                if !found.is_empty() && !self.is_test_string && tests.contains(start) {
                    found = scan_span(Self { is_test_string: true, ..inner_pass });
                }
                edits.extend(escapes::lift(found, span).map(|edit| edit.shifted(start)));
            }
        }
        edits
    }
}

pub fn has_marker(text: &str) -> bool {
    static FINDER: LazyLock<Finder> = LazyLock::new(|| Finder::new(MARKER));
    text.len() >= MARKER.len() && FINDER.find(text.as_bytes()).is_some()
}
