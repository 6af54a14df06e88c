//! Finding named secrets in text of any format: code, configuration, commands, logs and tables.
//!
//! The work at each keyword is bounded, or else the scan resumes after what was read. That keeps
//! the time linear.

mod assignments;
mod blocks;
mod commands;
mod fixtures;
mod kubernetes;
mod lines;
mod literals;
mod operators;
mod pairs;
mod tables;
mod urls;

use fixtures::TestRegion;
use literals::Extent;

use super::{Redactor, shapes};
use crate::edits::Edit;
use crate::keywords::{Keyword, Keywords};
use crate::names::NameKind;
use crate::slices::{SAMPLE_BYTES, head, last_line, prefix_while, range_in, suffix_while, tail};
use crate::verdict::{Context, Syntax};

const MAX_NAME_BYTES: usize = 64;
/// How far the text before and after a name is read for its syntax.
const MAX_CONTEXT_BYTES: usize = 256;

pub(super) struct Findings<'t> {
    pub tests: TestRegion<'t>,
    pub edits: Vec<Edit>,
    pub keyword_offsets: Vec<usize>,
}

struct Scan<'t> {
    redactor: Redactor<'t>,
    text: &'t str,
    edits: Vec<Edit>,
    tests: TestRegion<'t>,
    is_test_string: bool,
    /// Up to these offsets, the text has been read for each construct and is not read again.
    names_end: usize,
    sample_end: usize,

    tokens_end: usize,
    block_end: usize,
    table_end: usize,
    manifest_end: usize,
}

/// A name that announces a credential, and the text around it.
#[derive(Clone, Copy)]
struct Site<'t> {
    /// The line up to the name.
    before: &'t str,
    name: &'t str,
    kind: NameKind,
    /// All of the text after the name.
    after: &'t str,
}

impl<'t> Site<'t> {
    fn context(&self, syntax: Syntax) -> Context<'t> {
        Context { name: self.name, kind: self.kind, syntax }
    }
}

/// `is_test_string` says that all of `text` is the content of a string literal in a test.
pub(super) fn scan<'t>(
    redactor: Redactor<'t>,
    text: &'t str,
    is_test_string: bool,
) -> Findings<'t> {
    let mut scan = Scan {
        redactor,
        text,
        edits: Vec::new(),
        tests: TestRegion::new(text),
        is_test_string,
        names_end: 0,
        sample_end: 0,

        tokens_end: 0,
        block_end: 0,
        table_end: 0,
        manifest_end: 0,
    };
    let mut keyword_offsets = Vec::new();
    for (offset, keyword) in Keywords::new(text) {
        keyword_offsets.push(offset);
        match keyword {
            Keyword::TokenPrefix => scan.read_token(offset),
            _ if offset < scan.names_end => {}
            Keyword::Name | Keyword::Container => scan.read_name(offset),
            Keyword::Url => urls::read_user_info(&mut scan, offset),
            Keyword::ShortOption => commands::read_short_option(&mut scan, offset + 1),
        }
    }
    if !redactor.fields.add.is_empty() {
        scan.read_configured_names();
    }
    Findings { tests: scan.tests, edits: scan.edits, keyword_offsets }
}

impl<'t> Scan<'t> {
    fn read_token(&mut self, offset: usize) {
        if offset >= self.tokens_end
            && let Some(token) = shapes::match_short_prefix(self.text, offset)
        {
            self.tokens_end = offset + token.len();
            if shapes::is_token(self.text, token) {
                self.remove(token);
            }
        }
    }

    /// Reads the name that has a keyword at `offset`, and whatever value it has.
    fn read_name(&mut self, offset: usize) {
        let Some(name) = self.find_name(offset) else { return };
        let range = range_in(self.text, name);
        self.names_end = range.end;
        let (before, after) = (self.get_text_before(range.start), self.get_text_from(range.end));
        let fields = self.redactor.fields;
        let kind = match urls::is_query_parameter(before, after) {
            true => fields.classify_query_parameter(name),
            false => fields.classify_name(name),
        };
        let create_site = |kind| Site { before: last_line(before), name, kind, after };
        if commands::introduces_password(name, after) {
            commands::read_introduced_password(self, create_site(NameKind::Password));
        } else if let Some(kind) = kind {
            self.read_site(create_site(kind));
        }
        if matches!(name, "Secret" | "SecretList" | "Opaque") {
            kubernetes::read_manifest(self, name);
        }
    }

    fn read_site(&mut self, site: Site<'t>) {
        tables::read_column(self, site);
        if !assignments::read_value(self, site) {
            pairs::read_sibling_value(self, site);
        }
    }

    /// A tool's own field names have no keyword, so every name in the text is compared with them.
    fn read_configured_names(&mut self) {
        (self.names_end, self.block_end, self.table_end) = (0, 0, 0);
        let is_separator = |character| !u8::try_from(character).map_or(true, is_name_byte);
        for word in self.text.split(is_separator).filter(|word| word.len() <= MAX_NAME_BYTES) {
            let name = word.rsplit('.').next().unwrap_or(word);
            let range = range_in(self.text, name);
            let kind = NameKind::Configured;
            if !name.is_empty()
                && range.start >= self.names_end
                && self.redactor.fields.classify_name(name) == Some(kind)
            {
                let before = last_line(self.get_text_before(range.start));
                self.read_site(Site { before, name, kind, after: self.get_text_from(range.end) });
            }
        }
    }

    fn find_name(&self, offset: usize) -> Option<&'t str> {
        let (before, rest) = self.text.split_at_checked(offset)?;
        let prefix = suffix_while(tail(before, MAX_NAME_BYTES), is_name_byte);
        let suffix = prefix_while(head(rest, MAX_NAME_BYTES), is_name_byte);
        let mut start = offset - prefix.len();
        // `API key` starts a word earlier.
        if prefix.is_empty() && suffix.eq_ignore_ascii_case("key") {
            let earlier = before.strip_suffix(' ').map(|before| tail(before, MAX_NAME_BYTES));
            start -= earlier.map_or(0, |text| suffix_while(text, is_name_byte).len() + 1);
        }
        self.text.get(start..offset + suffix.trim_end_matches('.').len()).map(str::trim_start)
    }

    fn get_text_before(&self, offset: usize) -> &'t str {
        tail(self.text.get(..offset).unwrap_or_default(), MAX_CONTEXT_BYTES)
    }

    fn get_text_from(&self, offset: usize) -> &'t str {
        self.text.get(offset..).unwrap_or_default()
    }

    /// Removes the value that `rest` starts with if it is a secret, and returns whether it was.
    fn check_value(&mut self, context: Context, rest: &'t str, extent: Extent) -> bool {
        // Only a secret is read to its end, so that a long value is not read once for each name in it.
        let sample = extent.read(head(rest, SAMPLE_BYTES));
        let is_cut = sample.len() + 4 >= SAMPLE_BYTES;
        if is_cut && context.find_secrets(sample, self.redactor.secrets).is_empty() {
            let sample_range = range_in(self.text, sample);
            // One long value inside another is a run of names, as in `pwd=pwd=pwd=`.
            if sample_range.start < self.sample_end {
                self.names_end = self.names_end.max(sample_range.end);
            }
            self.sample_end = sample_range.end;
            return false;
        }
        let value = if is_cut { extent.read(rest) } else { sample };
        let is_secret = self.check(context, value);
        if is_secret || is_cut {
            self.names_end = self.names_end.max(range_in(self.text, value).end);
        }
        is_secret
    }

    /// Removes what is secret in `value`, and returns whether anything was.
    fn check(&mut self, context: Context, value: &'t str) -> bool {
        let mut secrets = context.find_secrets(value, self.redactor.secrets);
        if context.kind != NameKind::Configured {
            secrets.retain(|secret| {
                !self.is_visible_word(secret) && !fixtures::is_fixture(self, secret)
            });
        }
        secrets.iter().for_each(|secret| self.remove(secret));
        !secrets.is_empty()
    }

    /// Whether `value` is a word that was just shown, as a sample's user name and password both are.
    fn is_visible_word(&self, value: &str) -> bool {
        let start = range_in(self.text, value).start;
        let earlier = self.get_text_before(start);
        let was_removed = self
            .edits
            .iter()
            .rev()
            .take(8)
            .any(|edit| self.text.get(edit.range.clone()) == Some(value));
        value.len() < 12
            && value.bytes().all(|byte| byte.is_ascii_lowercase())
            && earlier
                .split(|character: char| !character.is_alphanumeric())
                .any(|word| word == value)
            && !was_removed
            && !self.redactor.secrets.is_weak_secret(value)
    }

    fn remove(&mut self, secret: &str) {
        self.edits.push(Edit::remove(self.text, secret));
    }
}

fn is_name_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-' | b'.')
}
