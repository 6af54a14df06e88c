//! Where a value in text ends, and whether it is data or an expression. No value spans lines.

use crate::slices::{
    QUOTES, SAMPLE_BYTES, first_line, head, is_identifier_byte, is_one_of, prefix_while,
    split_while,
};
use crate::verdict::strip_scheme;
use crate::words::Randomness;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Extent {
    /// Up to this closing quote.
    Quoted(u8),
    /// Up to a comment or the end of the line.
    Line,
    /// Up to whitespace, a quote or one of these bytes.
    Word(&'static [u8]),
    /// Up to one of these bytes or the end of the line.
    Until(&'static [u8]),
}

impl Extent {
    /// The value that `text` starts with.
    pub(super) fn read(self, text: &str) -> &str {
        match self {
            Self::Quoted(quote) => read_quoted(text, quote),
            Self::Line => read_line(text),
            Self::Word(terminators) => read_word(text, terminators),
            Self::Until(terminators) => {
                read_until(text, |rest| rest.first().is_some_and(|byte| terminators.contains(byte)))
            }
        }
    }
}

/// If `text` starts with a string literal, its content onwards and how that ends.
pub(super) fn open_string(text: &str) -> Option<(&str, Extent)> {
    const PREFIXES: &[&str] = &["", "b", "r", "u", "f", "l", "n", "e", "rb", "br", "r#", "@", "$"];
    let (prefix, _) = split_while(head(text, 3), |byte| !b"\"'`".contains(&byte));
    let rest = text.get(prefix.len()..).filter(|_| is_one_of(prefix, PREFIXES))?;
    let quote = rest.bytes().next().filter(|_| rest.starts_with(QUOTES))?;
    let triple = ["\"\"\"", "'''"].iter().find_map(|triple| rest.strip_prefix(triple));
    Some((triple.or(rest.get(1..))?, Extent::Quoted(quote)))
}

fn read_quoted(text: &str, quote: u8) -> &str {
    let mut length = 0;
    loop {
        length += match text.as_bytes().get(length..).unwrap_or_default() {
            [] | [b'\r' | b'\n', ..] | [b'\\'] | [b'\\', b'\r' | b'\n', ..] => break,
            // SQL and YAML double a single quote to escape it.
            [b'\'', b'\'', next, ..] if quote == b'\'' && *next != b'\'' && length > 0 => 2,
            [byte, ..] if *byte == quote => break,
            [b'\\', b'"', ..] | [b'"', b',' | b'}' | b']', b'"' | b' ', ..] if quote != b'"' => {
                break;
            }
            [b'\\', ..] => 2,
            _ => 1,
        };
    }
    head(text, length)
}

fn read_line(text: &str) -> &str {
    // A word with digits or symbols is the whole value, and a command or a remark may follow it.
    let word = read_word(text, b"");
    if strip_scheme(text).is_some() {
        return word;
    }
    let is_plain_word = word.bytes().all(|byte| byte.is_ascii_alphabetic());
    let ends_at_space =
        !is_plain_word && !word.ends_with(';') && Randomness::measure(word).is_high();
    read_until(text, |rest| match rest {
        [b' ' | b'\t', b'#' | b';' | b'\\' | b'&' | b'|', ..] | [b' ', b'/', b'/', ..] => true,
        [b' ', rest @ ..] if ends_at_space || starts_assignment(rest) => true,
        _ => false,
    })
}

fn read_word<'t>(text: &'t str, terminators: &[u8]) -> &'t str {
    let credentials = strip_scheme(text).unwrap_or(text);
    let word = read_until(credentials, |rest| match rest {
        [b',', rest @ ..] if starts_assignment(rest) => true,
        [b'&', rest @ ..] if starts_form_field(rest) => true,
        [byte, ..] => *byte <= b' ' || b"\"'`\\".contains(byte) || terminators.contains(byte),
        [] => true,
    });
    head(text, text.len() - credentials.len() + word.len())
}

fn starts_assignment(text: &[u8]) -> bool {
    let name_length =
        text.iter().take_while(|byte| is_identifier_byte(**byte) || **byte == b'.').count();
    name_length > 0 && text.get(name_length) == Some(&b'=')
}

/// Stricter than `starts_assignment`, since a password may have both `&` and `=` in it.
fn starts_form_field(text: &[u8]) -> bool {
    let name_length = text.iter().take_while(|byte| matches!(byte, b'a'..=b'z' | b'_')).count();
    name_length >= 4 && text.get(name_length) == Some(&b'=')
}

/// A value also ends with its line, and with the string that holds it.
fn read_until(text: &str, is_end: impl Fn(&[u8]) -> bool) -> &str {
    let ends_line = |rest: &[u8]| {
        matches!(
            rest,
            [b'\r' | b'\n' | 0, ..]
                | [b'\\', b'n' | b'r' | b'"' | b'\\', ..]
                | [b'"' | b'\'' | b'`']
                | [
                    b'"' | b'\'' | b'`',
                    b',' | b';' | b')' | b'}' | b']' | b' ' | b'\r' | b'\n',
                    ..
                ]
        )
    };
    let stops_at = |index: &usize| {
        text.as_bytes().get(*index..).is_some_and(|rest| ends_line(rest) || is_end(rest))
    };
    head(text, (0..text.len()).find(stops_at).unwrap_or(text.len())).trim_ascii_end()
}

/// Whether unquoted text starts with an expression: `creds?.password`, `read(path)`, `&mut key`.
pub(super) fn is_expression(text: &str) -> bool {
    let line = first_line(head(text, SAMPLE_BYTES)).trim_ascii_end();
    let word = prefix_while(line, |byte| byte != b' ');
    let operand =
        word.trim_start_matches(['&', '*', '!', '$', '@', '.', '-', '+', '(', '[', '{', '\\']);
    let (identifier, rest) = split_while(operand, is_identifier_byte);
    let is_balanced = |open, close| {
        line.contains(close) || line.ends_with([open, '(', '[', '{', ',']) || line.len() > 100
    };
    let has_code_syntax = match rest.as_bytes() {
        [b'(', ..] => is_balanced('(', ')'),
        [b'[', ..] => is_balanced('[', ']'),
        [b'<', ..] => is_balanced('<', '>'),
        [b'{', ..] => is_balanced('{', '}'),
        [b'.', next, ..] => next.is_ascii_alphabetic() || b"_$#*".contains(next),
        [b'?' | b'!', b'.' | b'(' | b'[', ..] | [b':', b':', ..] | [b'-', b'>', ..] => true,
        [b'"' | b'\'' | b'`', ..] => true,
        _ => {
            word.starts_with(['(', '[', '{'])
                && (is_balanced('(', ')') || line.contains([']', '}']))
        }
    };
    let is_random = |text| Randomness::measure(text).is_high();
    // The arguments of a call may be random, but the name of a function is not.
    // The name of a package is often an abbreviation.
    let is_qualified = identifier.len() >= 3
        && identifier.bytes().all(|byte| byte.is_ascii_lowercase())
        && rest.strip_prefix('.').is_some_and(|member| !is_random(member));
    let is_call = word.trim_end_matches([',', ';']).ends_with([')', ']', '>', '(', '{'])
        || word.contains(QUOTES)
        || rest.starts_with("::");
    // A declaration or a call, however many abbreviations its name has.
    let is_statement = identifier.len() >= 6
        && rest.starts_with(['(', '<'])
        && line.ends_with([';', ',', '(', '{', '=']);
    is_statement
        || has_code_syntax
            && (is_qualified
                || !is_random(word)
                || is_call && identifier.len() >= 3 && !is_random(identifier))
}

/// Whether a value could be the name of a variable, a constant or a type.
pub(super) fn is_identifier(value: &str) -> bool {
    let name = value.trim_end_matches([',', ';', ')', '}', ']', '?', ':']);
    name.bytes().all(is_identifier_byte) && !name.starts_with(char::is_numeric)
}
