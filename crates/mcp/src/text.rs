//! Other people's text: reading it, showing it safely, and guessing what was meant.

/// At most `max_chars` characters of `text`, with an ellipsis where it was cut.
pub fn shorten(text: &str, max_chars: usize) -> String {
    let kept = text.char_indices().nth(max_chars).and_then(|(cut, _)| text.get(..cut));
    kept.map_or_else(|| text.to_owned(), |kept| format!("{kept}…"))
}

/// A short, harmless quotation of `text` for a message.
pub fn excerpt(text: &str) -> String {
    visible(&shorten(text, 80))
}

/// `text` with each hidden character written as a JSON escape, so that JSON stays the same JSON.
pub fn visible(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    for character in text.chars() {
        if is_hidden(character) {
            let mut units = [0; 2];
            let units = character.encode_utf16(&mut units);
            out.extend(units.iter().map(|unit| format!("\\u{unit:04x}")));
        } else {
            out.push(character);
        }
    }
    out
}

/// Whether a character moves a terminal's cursor, reorders text or has no glyph.
pub fn is_hidden(character: char) -> bool {
    character.is_control()
        || matches!(character,
            '\u{ad}' | '\u{34f}' | '\u{61c}' | '\u{115f}' | '\u{1160}' | '\u{17b4}' | '\u{17b5}'
            | '\u{180b}'..='\u{180f}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}'
            | '\u{2060}'..='\u{206f}' | '\u{3164}' | '\u{fe00}'..='\u{fe0f}' | '\u{feff}'
            | '\u{ffa0}' | '\u{fff0}'..='\u{fffb}' | '\u{1bca0}'..='\u{1bca3}'
            | '\u{1d173}'..='\u{1d17a}' | '\u{e0000}'..='\u{e0fff}')
}

pub fn is_printable_ascii(text: &str) -> bool {
    text.bytes().all(|byte| matches!(byte, b' '..=b'~'))
}

/// Whether `text` has only what a host and port are spelled with, and so no user, path or query.
pub fn is_authority(text: &str) -> bool {
    !text.is_empty()
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_:[]".contains(&byte))
}

/// Some Windows programs start all text with a byte order mark.
pub fn without_bom(text: &str) -> &str {
    text.trim_start_matches('\u{feff}')
}

/// Says that no `kind` of thing has this `name`, and which of the `known` ones may be meant.
pub fn unknown<'k>(kind: &str, name: &str, known: impl IntoIterator<Item = &'k String>) -> String {
    let hint = nearest(name, known.into_iter().map(String::as_str));
    let hint = hint.map(|hint| format!("; the nearest one is `{}`", excerpt(hint)));
    format!("unknown {kind} `{}`{}", excerpt(name), hint.unwrap_or_default())
}

/// Whether `word` is not `meant`, but differs only in case and by one slip of the hand.
pub fn is_typo_of(word: &str, meant: &str) -> bool {
    word != meant && strsim::damerau_levenshtein(&word.to_lowercase(), &meant.to_lowercase()) <= 1
}

/// The candidate that `word` most resembles.
pub fn nearest<'c>(word: &str, candidates: impl IntoIterator<Item = &'c str>) -> Option<&'c str> {
    let word = shorten(word, 80).to_lowercase();
    let likeness = |candidate: &str| strsim::jaro_winkler(&word, &candidate.to_lowercase());
    candidates.into_iter().max_by(|left, right| likeness(left).total_cmp(&likeness(right)))
}

#[cfg(test)]
mod tests {
    use toolshed_testing::test;

    use super::*;

    #[test]
    fn hidden_characters_become_escapes() {
        assert_eq!(visible("é\x1b[2J\u{202e}\u{e0041}"), r"é\u001b[2J\u202e\udb40\udc41");
    }

    #[test]
    fn shortening_counts_characters() {
        assert_eq!((shorten("héllo", 2), shorten("hé", 2)), ("hé…".into(), "hé".into()));
    }
}
