//! The operator that follows a name, in any language.

use super::literals::open_string;
use super::{MAX_CONTEXT_BYTES, Site};
use crate::slices::{QUOTES, head, is_identifier_byte, prefix_while, suffix_while};

/// What stands between a name and its value.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Operator {
    /// `name=value`
    TightEquals,
    /// `name = value`, `name := value`, `name => value`
    Assignment,
    /// `name: value`
    Colon,
    /// `name == "value"`, `name || "value"`, `"name", "value"`
    Operand,
    /// `${name:-value}`
    ShellDefault,
    /// `<name>value`
    Tag,
    /// `name("value")`
    Call,
    /// `name value`
    Space,
}

/// The operator after the name, and the text from its operand on.
pub(super) fn read_operator(site: Site<'_>) -> Option<(Operator, &str)> {
    let is_quoted = has_quoted_name(site);
    let after = if is_quoted { site.after.get(1..)? } else { site.after };
    let after = if is_quoted { after.strip_prefix([']', ')']).unwrap_or(after) } else { after };
    let after = after.strip_prefix("**").unwrap_or(after);
    let spaced = skip_blanks(after);
    let has_space = spaced.len() < after.len();
    let (operator, length) = match spaced.as_bytes() {
        [b':', b':', ..] | [b':', b'/', b'/', ..] => return None,
        [b':', b'-' | b'=', ..] if site.before.ends_with("${") => (Operator::ShellDefault, 2),
        [b':', ..] if site.before.ends_with("${") => (Operator::ShellDefault, 1),
        [b'|', b'|', b'=', ..] | [b'?', b'?', b'=', ..] => (Operator::Assignment, 3),
        [b'=' | b'!', b'=', b'=', ..] => (Operator::Operand, 3),
        [b'=' | b'!', b'=', ..] | [b'|', b'|', ..] | [b'?', b'?', ..] => (Operator::Operand, 2),
        [b'o', b'r', b' ', ..] if has_space => (Operator::Operand, 2),
        [b',', ..] if is_quoted => (Operator::Operand, 1),
        [b'=', b'>', ..] | [b':' | b'?', b'=', b' ' | b'"', ..] | [b'<', b'-', ..] => {
            (Operator::Assignment, 2)
        }
        [b'=', next, ..] if !has_space && !matches!(next, b' ' | b'\t') => {
            (Operator::TightEquals, 1)
        }
        // `PASSWORD= command` assigns nothing.
        [b'=', ..] if !has_space && open_string(skip_blanks(spaced.get(1..)?)).is_none() => {
            return None;
        }
        [b'=', ..] => (Operator::Assignment, 1),
        // The middle of `shown ? password : text` names nothing.
        [b':', ..] if site.before.trim_end_matches(QUOTES).ends_with("? ") => return None,
        [b':', b'*', b'*', b' ', ..] => (Operator::Colon, 3),
        [b':', ..] => (Operator::Colon, 1),
        [b'>', ..] if is_in_opening_tag(site.before) => (Operator::Tag, 1),
        [b'(', ..] if !has_space => (Operator::Call, 1),
        [b'[', ..] => (Operator::Space, 0),
        _ if has_space => (Operator::Space, 0),
        _ => return None,
    };
    Some((operator, skip_blanks(spaced.get(length..)?)))
}

pub(super) fn has_quoted_name(site: Site) -> bool {
    // A quoted name may have several words, or be a path.
    let prefix = suffix_while(site.before, |byte| {
        is_identifier_byte(byte) || matches!(byte, b' ' | b'/' | b':' | b'.' | b'-' | 0x80..)
    });
    let opening = site.before.strip_suffix(prefix).and_then(|before| before.chars().next_back());
    opening.is_some_and(|quote| QUOTES.contains(&quote) && site.after.starts_with(quote))
        && prefix.matches(' ').count() <= 2
        && !prefix.starts_with(' ')
}

fn is_in_opening_tag(before: &str) -> bool {
    let tag = before.rsplit_once('<').map(|(_, tag)| tag);
    tag.is_some_and(|tag| !tag.starts_with('/') && !tag.contains('>'))
}

pub(super) fn skip_blanks(text: &str) -> &str {
    let blanks = prefix_while(head(text, MAX_CONTEXT_BYTES), |byte| matches!(byte, b' ' | b'\t'));
    text.get(blanks.len()..).unwrap_or(text)
}
