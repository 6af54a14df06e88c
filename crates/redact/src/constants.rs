//! Values that have digits or symbols because a language's syntax requires them.

use crate::slices::{is_identifier_byte, split_while};

/// Whether the value is a constant of a program, which is no more evidence than a word is.
pub(super) fn is_code_constant(value: &str) -> bool {
    is_hex_integer(value)
        || is_color(value)
        || is_symbol_name(value)
        || is_numbered_name(value)
        || is_standard_name(value)
        || is_abnf_repetition(value)
        || is_socket_address(value)
        || value.starts_with("/^")
}

/// `0x6bc5`, `(0x10UL)`. One of more than 32 bits may be a key.
fn is_hex_integer(value: &str) -> bool {
    let literal = value.trim_start_matches('(').trim_end_matches([')', ',', ';', 'U', 'L', 'u']);
    literal.strip_prefix("0x").is_some_and(|digits| digits.len() <= 8 && is_hex(digits))
}

fn is_color(value: &str) -> bool {
    value.strip_prefix('#').is_some_and(|digits| matches!(digits.len(), 6 | 8) && is_hex(digits))
}

fn is_hex(digits: &str) -> bool {
    digits.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// `P11_URI_FOR_MODULE`, `__darwin_size_t`: words in one letter case, with digits only at their ends.
fn is_symbol_name(value: &str) -> bool {
    let name = value.trim_end_matches([',', ';']);
    let is_word = |word: &str| {
        let (letters, digits) = split_while(word, |byte| byte.is_ascii_alphabetic());
        letters.len() <= 12 && digits.len() <= 3 && digits.bytes().all(|byte| byte.is_ascii_digit())
    };
    let other_case = if name.starts_with("__") { char::is_uppercase } else { char::is_lowercase };
    name.bytes().all(is_identifier_byte)
        && name.contains('_')
        && !name.contains(other_case)
        && name.split('_').all(is_word)
}

/// `0001_initial`, as migrations are named.
fn is_numbered_name(value: &str) -> bool {
    let (number, name) = split_while(value, |byte| byte.is_ascii_digit());
    number.starts_with('0')
        && name.starts_with('_')
        && name.split('_').all(|word| {
            word.bytes().all(|byte| byte.is_ascii_lowercase())
                || word.bytes().all(|byte| byte.is_ascii_digit())
        })
}

/// `PKCS-12`, `SHA-256`.
fn is_standard_name(value: &str) -> bool {
    let (acronym, rest) = split_while(value, |byte| byte.is_ascii_uppercase());
    let is_number = |text: &str| text.len() <= 4 && text.parse::<u16>().is_ok();
    (2..=5).contains(&acronym.len()) && rest.strip_prefix('-').is_some_and(is_number)
}

/// `1*tchar`, `1*DIGIT`.
fn is_abnf_repetition(value: &str) -> bool {
    value.strip_prefix("1*").is_some_and(|rule| {
        rule.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'-')
            || rule.bytes().all(|byte| byte.is_ascii_uppercase())
    })
}

/// `localhost:22`, `www.example.org:80`.
fn is_socket_address(value: &str) -> bool {
    value.split_once(':').is_some_and(|(host, port)| {
        port.parse::<u16>().is_ok()
            && (host == "localhost" || host.contains('.'))
            && host.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'.' | b'-'))
    })
}
