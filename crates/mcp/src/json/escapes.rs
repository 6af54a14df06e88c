//! JSON's escapes, in text that need not be valid JSON.

use std::borrow::Cow;
use std::ops::Range;

use crate::byte_scanner::{Sieve, any_of};

/// The length of `\u0000`.
const UNIT_BYTES: usize = 6;

/// `text` with its escapes undone, written over `buffer`; `None` when it has none.
pub fn undo<'b>(text: &str, buffer: &'b mut String) -> Option<&'b str> {
    let mut escapes = escapes(text).peekable();
    escapes.peek()?;
    buffer.clear();
    buffer.reserve(text.len());
    let mut copied = 0;
    for (range, character) in escapes {
        buffer.push_str(text.get(copied..range.start)?);
        buffer.push(character);
        copied = range.end;
    }
    buffer.push_str(text.get(copied..)?);
    Some(buffer)
}

/// Where each escape stands, and what it stands for.
pub fn escapes(text: &str) -> impl Iterator<Item = (Range<usize>, char)> {
    let mut resume = 0;
    Sieve::new(text, any_of([b'\\'])).positions().filter_map(move |start| {
        let (length, character) =
            escape(text.as_bytes().get(start..).filter(|_| start >= resume)?)?;
        resume = start + length;
        Some((start..resume, character))
    })
}

/// `source` with U+FFFD for each half of a surrogate pair that stands alone, so that every parser
/// reads it alike. JavaScript writes one when it has cut a string inside an emoji.
pub fn mend_surrogates(source: &[u8]) -> Cow<'_, [u8]> {
    let (mut mended, mut resume) = (Cow::Borrowed(source), 0);
    for at in memchr::memmem::find_iter(source, br"\u") {
        let (before, rest) = source.split_at_checked(at).unwrap_or_default();
        let backslashes = before.iter().rev().take_while(|&&byte| byte == b'\\').count();
        if at < resume || backslashes % 2 == 1 {
            continue;
        }
        if let Some((length, _)) = escape(rest) {
            resume = at + length;
        } else if code_unit(rest).is_some() {
            mended.to_mut().splice(at..at + UNIT_BYTES, *br"\ufffd");
        }
    }
    mended
}

/// The length and the meaning of the escape that `text` starts with.
#[inline(always)]
pub(super) fn escape(text: &[u8]) -> Option<(usize, char)> {
    let character = match *text.get(1)? {
        literal @ (b'"' | b'\\' | b'/') => char::from(literal),
        b'b' => '\u{8}',
        b'f' => '\u{c}',
        b'n' => '\n',
        b'r' => '\r',
        b't' => '\t',
        _ => return unicode_escape(text),
    };
    Some((2, character))
}

fn unicode_escape(text: &[u8]) -> Option<(usize, char)> {
    let units = text.chunks(UNIT_BYTES).map_while(code_unit);
    let character = char::decode_utf16(units).next()?.ok()?;
    Some((UNIT_BYTES * character.len_utf16(), character))
}

fn code_unit(text: &[u8]) -> Option<u16> {
    let mut digits = text.get(..UNIT_BYTES)?.strip_prefix(br"\u")?.iter();
    digits.try_fold(0, |unit, &digit| Some(unit << 4 | char::from(digit).to_digit(16)? as u16))
}

#[cfg(test)]
mod tests {
    use toolshed_testing::test;

    use super::*;

    #[test]
    fn only_a_lone_half_is_replaced() {
        let cases = [
            (r"a\ud83d", r"a\ufffd"),
            (r"\uDE00\ud83d\ud83d\ude00", r"\ufffd\ufffd\ud83d\ude00"),
            (r"\\ud83d\ude00\\\ud83d\u0041", r"\\ud83d\ufffd\\\ufffd\u0041"),
            (r"\u00e9\ud8", r"\u00e9\ud8"),
        ];
        for (source, expected) in cases {
            assert_eq!(mend_surrogates(source.as_bytes()), expected.as_bytes(), "{source}");
        }
    }
}
