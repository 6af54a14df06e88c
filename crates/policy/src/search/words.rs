//! Cutting text of any language or naming style into comparable words.

use std::borrow::Cow;

use icu_normalizer::{ComposingNormalizerBorrowed, DecomposingNormalizerBorrowed};

/// `text` without accents or full-width letters, however it was composed. Case is kept.
pub(super) fn unaccented(text: &str) -> Cow<'_, str> {
    if text.is_ascii() {
        return text.into();
    }
    let decomposed =
        DecomposingNormalizerBorrowed::new_nfd().normalize_iter(text.chars().map(narrow));
    let bare = decomposed.filter(|character| !is_accent(*character));
    // Hangul and kana need putting together again.
    ComposingNormalizerBorrowed::new_nfc().normalize_iter(bare).collect()
}

/// Writes `word` in lower case over `buffer`, with the letters that do not decompose spelled plainly.
pub(super) fn fold<'b>(word: &str, buffer: &'b mut String) -> &'b str {
    buffer.clear();
    for letter in word.chars().flat_map(char::to_lowercase) {
        match letter {
            'ß' => buffer.push_str("ss"),
            'æ' => buffer.push_str("ae"),
            'œ' => buffer.push_str("oe"),
            'ø' => buffer.push('o'),
            'ł' => buffer.push('l'),
            'đ' => buffer.push('d'),
            'ı' => buffer.push('i'),
            'ς' => buffer.push('σ'),
            _ => buffer.push(letter),
        }
    }
    buffer
}

/// The runs of letters and digits, cut also where a script without spaces starts or ends.
pub(super) fn runs(text: &str) -> impl Iterator<Item = &str> {
    text.split(|character: char| !character.is_alphanumeric())
        .flat_map(|run| cut(run, |left, right, _| is_unspaced(left) != is_unspaced(right)))
}

/// `getHTTPStatus2` as `get`, `HTTP`, `Status` and `2`. A plural such as `URLs` stays whole.
pub(super) fn humps(run: &str) -> impl Iterator<Item = &str> {
    cut(run, |left, right, after| {
        let starts_word = after != "s" && after.starts_with(char::is_lowercase);
        left.is_numeric() != right.is_numeric()
            || right.is_uppercase() && (left.is_lowercase() || starts_word)
    })
}

/// Every stretch of `length` characters.
pub(super) fn windows(word: &str, length: usize) -> impl Iterator<Item = &str> {
    let starts = word.char_indices().map(|(at, _)| at);
    let ends = starts.clone().chain([word.len()]).skip(length);
    starts.zip(ends).filter_map(|(start, end)| word.get(start..end))
}

/// Whether a character's script is written without spaces, or joins its particles to its words.
pub(super) fn is_unspaced(character: char) -> bool {
    matches!(character,
        '\u{e00}'..='\u{eff}' | '\u{1000}'..='\u{109f}' | '\u{1780}'..='\u{17ff}'
        | '\u{3040}'..='\u{30ff}' | '\u{ac00}'..='\u{d7af}')
        || is_ideograph(character)
}

pub(super) fn is_ideograph(character: char) -> bool {
    matches!(character, '\u{3400}'..='\u{9fff}' | '\u{20000}'..='\u{3ffff}')
}

/// Full-width ASCII as ASCII. NFKD does this too, but its tables would swell the filter.
fn narrow(character: char) -> char {
    match character {
        '！'..='～' => char::from_u32(u32::from(character) - 0xfee0).unwrap_or(character),
        _ => character,
    }
}

/// Latin, Greek and Cyrillic accents, and the optional vowel points of Hebrew and Arabic.
fn is_accent(character: char) -> bool {
    matches!(character, '\u{300}'..='\u{36f}' | '\u{591}'..='\u{5bd}' | '\u{64b}'..='\u{65f}')
}

/// Cuts between two characters wherever `between` says so, given the text after both.
fn cut(mut rest: &str, between: impl Fn(char, char, &str) -> bool) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let mut characters = rest.chars();
        let mut left = characters.next()?;
        let mut length = left.len_utf8();
        while let Some(right) = characters.next()
            && !between(left, right, characters.as_str())
        {
            length += right.len_utf8();
            left = right;
        }
        let (piece, after) = rest.split_at_checked(length)?;
        rest = after;
        Some(piece)
    })
}
