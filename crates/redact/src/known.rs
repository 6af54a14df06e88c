//! The provider's own credentials, in each encoding that a provider may echo.

use std::cmp::Reverse;
use std::ops::Range;
use std::sync::OnceLock;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use data_encoding::{HEXLOWER, HEXUPPER};
use regex::bytes::{Regex, RegexBuilder};
use secrecy::{ExposeSecret, SecretString};
use toolshed_mcp::text::is_printable_ascii;

use crate::slices::range_in;
use crate::words::{Randomness, classify_word, split_words};

/// A shorter run of base64 occurs by chance in any image.
const MIN_BASE64_CHARS: usize = 6;
/// Lines of at least twice this length leave one of two adjacent fragments unbroken.
const FRAGMENT_CHARS: usize = 8;
const MAX_SECRET_BYTES: usize = 16 << 10;

/// Compiled once per credential. It has no `Debug`, which would show the secrets.
#[derive(Default)]
pub struct KnownSecrets {
    values: Vec<SecretString>,
    /// These occur in ordinary text, so they are removed only under a credential's name.
    weak_values: Vec<SecretString>,
    /// Two fragments of each encoding. Most text needs only this search, and the pattern of a whole
    /// secret takes a thousand times its size, while each user may have a token of their own.
    fragments: Option<Regex>,
    whole: OnceLock<Option<Regex>>,
    /// Whether one has a character that JSON must or often does escape.
    pub(super) need_escapes: bool,
}

#[derive(Debug, thiserror::Error)]
#[error("the credential is too long to be searched for in results")]
pub struct SecretTooLong;

/// One way to write a secret.
struct Encoding {
    text: String,
    is_base64: bool,
}

impl KnownSecrets {
    pub fn new<'s>(values: impl IntoIterator<Item = &'s str>) -> Result<Self, SecretTooLong> {
        let (weak, strong): (Vec<_>, Vec<_>) = trim_all(values).partition(|value| is_weak(value));
        let weak_values = weak.into_iter().map(SecretString::from).collect();
        Ok(Self { weak_values, ..Self::matching_anywhere(strong)? })
    }

    /// Matches even a weak value wherever it occurs, for bytes that are not read for names.
    pub fn matching_anywhere<'s>(
        values: impl IntoIterator<Item = &'s str>,
    ) -> Result<Self, SecretTooLong> {
        let values: Vec<_> = trim_all(values).collect();
        if values.is_empty() {
            return Ok(Self::default());
        }
        if values.iter().any(|value| value.len() > MAX_SECRET_BYTES) {
            return Err(SecretTooLong);
        }
        let fragments = values.iter().copied().flat_map(encode).flat_map(split_fragments);
        let is_plain = |value: &&str| is_printable_ascii(value) && !value.contains(['"', '\\']);
        Ok(Self {
            need_escapes: !values.iter().all(is_plain),
            fragments: Some(compile(fragments.collect()).ok_or(SecretTooLong)?),
            values: values.into_iter().map(SecretString::from).collect(),
            ..Self::default()
        })
    }

    /// Whether a value is too short or too common to be removed wherever it occurs.
    pub fn has_weak_secret(&self) -> bool {
        !self.weak_values.is_empty()
    }

    pub fn occur_in(&self, text: &str) -> bool {
        !self.find(text).is_empty()
    }

    pub(super) fn is_weak_secret(&self, value: &str) -> bool {
        self.weak_values.iter().any(|weak| weak.expose_secret() == value)
    }

    /// Whether a secret could be in `text`, even one that is wrapped at escaped line breaks.
    pub(super) fn may_occur_in(&self, text: &str) -> bool {
        self.need_escapes || self.select_pattern(text.as_bytes()).is_some()
    }

    /// A secret that is wrapped gives one range for each of its lines.
    pub(super) fn find(&self, text: &str) -> Vec<Range<usize>> {
        let Some(pattern) = self.select_pattern(text.as_bytes()) else { return Vec::new() };
        let mut ranges: Vec<_> = pattern.find_iter(text.as_bytes()).map(|m| m.range()).collect();
        if text.contains('\n') {
            ranges.extend(find_wrapped(pattern, text));
        }
        ranges
    }

    pub fn find_in_bytes(&self, bytes: &[u8]) -> impl Iterator<Item = Range<usize>> {
        let pattern = self.select_pattern(bytes).into_iter();
        pattern.flat_map(|pattern| pattern.find_iter(bytes)).map(|found| found.range())
    }

    /// The pattern of the whole secrets, if `bytes` has a fragment of one.
    fn select_pattern(&self, bytes: &[u8]) -> Option<&Regex> {
        let fragments = self.fragments.as_ref().filter(|fragments| fragments.is_match(bytes))?;
        let values = self.values.iter().map(ExposeSecret::expose_secret);
        let whole = self.whole.get_or_init(|| compile(values.flat_map(encode).collect()));
        whole.as_ref().or(Some(fragments))
    }
}

fn trim_all<'s>(values: impl IntoIterator<Item = &'s str>) -> impl Iterator<Item = &'s str> {
    values.into_iter().map(str::trim).filter(|value| !value.is_empty())
}

/// Whether `value` is very short, a short number or a single word.
fn is_weak(value: &str) -> bool {
    let is_word = split_words(value).next() == Some(value)
        && (classify_word(value).is_some()
            || value.len() < 12 && !Randomness::measure(value).is_high());
    let is_number = value.bytes().all(|byte| byte.is_ascii_digit());
    value.len() < 6 || is_word || is_number && value.len() < 9
}

/// Searches the text with its lines joined, and maps each match back to the lines that it spans.
fn find_wrapped(pattern: &Regex, text: &str) -> Vec<Range<usize>> {
    let lines = || text.lines().map(str::trim_ascii);
    let joined: String = lines().collect();
    let mut matches = pattern.find_iter(joined.as_bytes()).map(|found| found.range()).peekable();
    let mut ranges = Vec::new();
    let mut line_start = 0;
    for line in lines().filter(|line| !line.is_empty()) {
        let line_end = line_start + line.len();
        let to_text_offset = |offset: usize| {
            range_in(text, line).start + offset.clamp(line_start, line_end) - line_start
        };
        while let Some(found) = matches.peek().filter(|found| found.start < line_end) {
            ranges.push(to_text_offset(found.start)..to_text_offset(found.end));
            if matches.next_if(|found| found.end <= line_end).is_none() {
                break;
            }
        }
        line_start = line_end;
    }
    ranges
}

fn encode(secret: &str) -> Vec<Encoding> {
    let hex = [HEXLOWER, HEXUPPER].map(|digits| digits.encode(secret.as_bytes()));
    let plain = hex.into_iter().chain([secret.to_owned()]);
    let base64 = encode_base64(secret).map(|text| Encoding { text, is_base64: true });
    plain.map(|text| Encoding { text, is_base64: false }).chain(base64).collect()
}

/// At each alignment, the characters that `secret` alone decides: within a text, and at its end.
fn encode_base64(secret: &str) -> impl Iterator<Item = String> {
    let at_alignment = |before: usize| {
        let encoded = STANDARD.encode(" ".repeat(before) + secret);
        let (start, end) = ((before * 8).div_ceil(6), (before + secret.len()) * 8 / 6);
        [encoded.get(start..), encoded.trim_end_matches('=').get(start..), encoded.get(start..end)]
            .map(|part| part.unwrap_or_default().to_owned())
    };
    (0..3).flat_map(at_alignment).filter(|encoded| encoded.len() >= MIN_BASE64_CHARS)
}

/// Two adjacent fragments from near the end, since many tokens start alike.
fn split_fragments(Encoding { text, is_base64 }: Encoding) -> [Encoding; 2] {
    let characters: Vec<char> = text.chars().collect();
    let length = FRAGMENT_CHARS.min(characters.len().div_ceil(2));
    // Rounding gives the variants of one base64 alignment the same fragments.
    let start = characters.len().saturating_sub(2 * length + 4) / 16 * 16;
    [start, (start + length).min(characters.len() - length)].map(|start| Encoding {
        text: characters.iter().skip(start).take(length).collect(),
        is_base64,
    })
}

/// The library's error quotes the pattern, so it is dropped.
fn compile(mut encodings: Vec<Encoding>) -> Option<Regex> {
    // The first alternative wins, and one secret may begin with another.
    encodings.sort_by_key(|encoding| Reverse(encoding.text.len()));
    let to_pattern = |Encoding { text, is_base64 }: &Encoding| {
        text.chars().map(|character| pattern(character, *is_base64)).collect()
    };
    let patterns: Vec<String> = encodings.iter().map(to_pattern).collect();
    // The secrets' length is bounded, and so the pattern's size is.
    RegexBuilder::new(&patterns.join("|")).unicode(false).size_limit(usize::MAX).build().ok()
}

/// URL and HTML encoders disagree on what to encode, so each character may stand any way.
fn pattern(character: char, base64: bool) -> String {
    if character.is_ascii_alphanumeric() {
        return character.into();
    }
    let text = character.to_string();
    let plain: String = text.bytes().map(|byte| format!(r"\x{byte:02x}")).collect();
    let encoded: String = text.bytes().map(|byte| format!("%(?:25)?{byte:02x}")).collect();
    let other = match character {
        ' ' => r"|\+",
        '+' if base64 => "|-",
        '/' if base64 => "|_",
        _ => "",
    };
    let in_html = entities(character).unwrap_or_default();
    format!("(?:(?i:{encoded}{in_html})|{plain}{other})")
}

/// Further alternatives, for the characters that the templates of error pages escape.
fn entities(character: char) -> Option<String> {
    let name = match character {
        '&' => "amp",
        '<' => "lt",
        '>' => "gt",
        '"' => "quot",
        '\'' => "apos",
        '/' => "sol",
        '+' => "plus",
        '=' => "equals",
        _ => return None,
    };
    Some(format!("|&(?:{name}|#0?{code}|#x{code:x});", code = u32::from(character)))
}
