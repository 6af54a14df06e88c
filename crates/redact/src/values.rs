//! What a value looks like on its own: a reference, a word, a phrase or random characters.

use percent_encoding::percent_decode_str;

use super::shapes;
use crate::constants::is_code_constant;
use crate::slices::{SAMPLE_BYTES, head, is_identifier_byte, is_one_of, prefix_while, split_while};
use crate::words::{
    Randomness, WordClass, classify_word, has_descriptive_stem, is_masked, split_words,
};

const MIN_RANDOM_BYTES: usize = 16;
const MIN_MIXED_BYTES: usize = 6;
/// The punctuation that people put in passwords, as opposed to what joins the words of a name.
const SYMBOLS: [char; 12] = ['!', '@', '#', '$', '%', '^', '&', '*', '+', '=', '?', '~'];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ValueKind {
    /// Empty, a placeholder, a reference, a path, a URL, a version or a sentence.
    NotSecret,
    /// Text for a user interface, or a constant: `Passwort`, `USDC`.
    Label,
    /// One or two words, or a constant of a program: `swordfish`, `read-only`, `0x6bc5`.
    Word,
    /// Words that describe a credential: `my-secret`, `db_password`.
    Description,
    /// The same with digits, or a counting sequence: `secret123`, `abc123`.
    TestValue,
    /// Digits only.
    Number,
    /// Three or more unrelated words: `correct-horse-battery`.
    Phrase,
    /// Letters with digits or symbols, as a person would choose: `Tr0ub4dor&3`.
    Mixed,
    /// Long and generated.
    Random,
}

pub(super) fn classify_value(value: &str) -> ValueKind {
    let value = head(value, SAMPLE_BYTES).trim();
    let randomness = Randomness::measure(value);
    if is_masked(value) || is_public_format(value) || !randomness.is_high() && is_reference(value) {
        return ValueKind::NotSecret;
    }
    if value.bytes().all(|byte| byte.is_ascii_digit()) {
        return match value.len() {
            ..4 => ValueKind::NotSecret,
            _ if has_sequence(value) => ValueKind::TestValue,
            _ => ValueKind::Number,
        };
    }
    if value.contains(char::is_whitespace) {
        return classify_spaced(value, randomness);
    }
    let kind = classify_unspaced(value, randomness);
    let is_evidence = matches!(
        kind,
        ValueKind::Phrase | ValueKind::Mixed | ValueKind::Random | ValueKind::TestValue
    );
    if is_evidence && is_code_constant(value) { ValueKind::Word } else { kind }
}

fn classify_unspaced(value: &str, randomness: Randomness) -> ValueKind {
    // The letter pairs of other languages look random.
    if !value.is_ascii() && value.chars().all(char::is_alphabetic) {
        return ValueKind::Label;
    }
    if value.len() >= 8 && value.bytes().all(|byte| value.as_bytes().first() == Some(&byte)) {
        return ValueKind::Description;
    }
    if randomness.is_high() && value.len() >= MIN_RANDOM_BYTES {
        return ValueKind::Random;
    }
    let decoded = percent_decode_str(value).decode_utf8().ok();
    match decoded.filter(|decoded| decoded != value && !randomness.is_high()) {
        Some(decoded) if decoded.contains(' ') => classify_spaced(&decoded, randomness),
        Some(decoded) => classify_chosen(&decoded, randomness),
        None => classify_chosen(value, randomness),
    }
}

/// Classifies a value with no space in it that a person may have written.
fn classify_chosen(value: &str, randomness: Randomness) -> ValueKind {
    let vocabulary = Vocabulary::of(value);
    let mut numbers = value.split(|character: char| !character.is_ascii_digit());
    let has_digit = numbers.any(|number| {
        // These are part of names such as `Ed25519PrivateKey` and `SHA256_TOKEN`.
        let is_technical = matches!(number, "32" | "64" | "256" | "448" | "509" | "512" | "25519");
        !(number.is_empty() || is_technical && vocabulary.is_descriptive)
    });
    // `&Name` and `Name?` are types, and `*word*` is emphasis.
    let has_symbol =
        value.trim_start_matches(['&', '*']).trim_end_matches(['?', '*']).contains(SYMBOLS);
    let has_both_cases = value.contains(char::is_lowercase) && value.contains(char::is_uppercase);
    let is_descriptive =
        vocabulary.is_descriptive || (vocabulary.word_count < 3 && has_descriptive_stem(value));
    let is_capitalized_word = vocabulary.word_count == 1 && value.starts_with(char::is_uppercase);
    let is_generated = randomness.is_high() && value.len() >= 8;
    let is_prefix = value.ends_with([':', '/', '_', '-', '=']) && !has_symbol
        || value.strip_suffix('=').is_some_and(|name| name.chars().all(char::is_lowercase));
    if vocabulary.word_count == 0 || (vocabulary.is_placeholder || is_prefix) && !is_generated {
        ValueKind::NotSecret
    } else if has_ordinal_suffix(value) && !is_generated && vocabulary.word_count < 3 {
        if is_descriptive { ValueKind::TestValue } else { ValueKind::Word }
    } else if has_digit && !has_symbol && !has_both_cases {
        match value.len() {
            _ if has_sequence(value) && (value.len() < 12 || is_descriptive) => {
                ValueKind::TestValue
            }
            _ if is_descriptive && !is_generated => ValueKind::TestValue,
            ..MIN_MIXED_BYTES => ValueKind::Word,
            _ => ValueKind::Mixed,
        }
    } else if has_digit || has_symbol && value.is_ascii() && (has_both_cases || !is_descriptive) {
        if value.len() < MIN_MIXED_BYTES { ValueKind::Word } else { ValueKind::Mixed }
    } else if !value.is_ascii() || is_capitalized_word && !is_generated {
        ValueKind::Label
    } else if is_descriptive {
        ValueKind::Description
    } else if is_generated && (has_both_cases && vocabulary.word_count > 1 || value.len() >= 12) {
        ValueKind::Mixed
    } else if vocabulary.word_count >= 3 + usize::from(vocabulary.has_grammar) {
        ValueKind::Phrase
    } else if value.starts_with(char::is_uppercase) {
        ValueKind::Label
    } else {
        ValueKind::Word
    }
}

/// Classifies a value with spaces in it, which is a sentence unless it is shaped like a passphrase.
fn classify_spaced(value: &str, randomness: Randomness) -> ValueKind {
    let vocabulary = Vocabulary::of(value);
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || byte == b' ';
    let is_sentence = vocabulary.has_grammar
        || vocabulary.is_placeholder
        || vocabulary.is_descriptive
        || vocabulary.word_count > 24
        || !value.trim_end_matches('!').bytes().all(is_plain);
    if randomness.alphanumeric_count >= 16
        && randomness.random_count * 10 >= randomness.alphanumeric_count * 7
    {
        ValueKind::Mixed
    } else if is_sentence || vocabulary.word_count < 2 {
        ValueKind::NotSecret
    } else if value.starts_with(char::is_uppercase) && !value.contains(char::is_numeric) {
        ValueKind::Label
    } else if vocabulary.word_count < 3 {
        ValueKind::Word
    } else {
        ValueKind::Phrase
    }
}

#[derive(Default)]
struct Vocabulary {
    word_count: usize,
    is_placeholder: bool,
    is_descriptive: bool,
    has_grammar: bool,
}

impl Vocabulary {
    fn of(value: &str) -> Self {
        let mut vocabulary = Self::default();
        for word in split_words(value) {
            vocabulary.word_count += 1;
            match classify_word(word) {
                Some(WordClass::Placeholder) => vocabulary.is_placeholder = true,
                Some(WordClass::Descriptive) => vocabulary.is_descriptive = true,
                Some(WordClass::Grammar) => vocabulary.has_grammar = true,
                None => {}
            }
        }
        vocabulary
    }
}

/// Whether the value is a name with a short number or a version after it: `redis-2`, `lgpl-3.0`.
fn has_ordinal_suffix(value: &str) -> bool {
    value.rsplit_once('-').is_some_and(|(name, suffix)| {
        name.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'-')
            && (is_version_or_date(suffix)
                || suffix.len() == 1 && suffix.contains(char::is_numeric))
    })
}

fn has_sequence(value: &str) -> bool {
    ["123", "321", "456", "abc", "0000", "1111"].iter().any(|sequence| value.contains(sequence))
}

/// Whether the value stands for another: `${NAME}`, `<name>`, `%s`, `$name`, `@name`.
pub(super) fn is_reference(value: &str) -> bool {
    const DELIMITERS: [(&str, &str); 11] = [
        ("#{", ""),
        ("${", ""),
        ("{{", ""),
        ("$(", ""),
        ("{", "}"),
        ("<", ">"),
        ("[", "]"),
        ("(", ")"),
        ("%", "%"),
        ("__", "__"),
        ("@", "@"),
    ];
    if !value.contains(['$', '{', '<', '[', '(', '%', '_', '@', ':', '*', '&', '!', '#']) {
        return false;
    }
    let is_delimited = |(open, close): &(&str, &str)| {
        value.split_once(open).is_some_and(|(_, rest)| rest.contains(close))
    };
    let is_variable = |name: &str| {
        let (identifier, rest) = split_while(name, is_identifier_byte);
        !identifier.is_empty()
            && (matches!(rest, "" | "," | ";")
                || rest.starts_with(['.', '-', ':', '/', '$', ')', ']']))
    };
    let is_format = ["%s", "%v", "%q", "%r", "%w", "%d"].iter().any(|verb| value.contains(verb));
    DELIMITERS.iter().any(is_delimited)
        || is_format && !value.contains(char::is_numeric)
        || value.strip_prefix(['$', '@', ':', '*', '&', '!', '#']).is_some_and(is_variable)
        || value.split_once('$').is_some_and(|(_, name)| is_constant_name(name))
}

fn is_constant_name(name: &str) -> bool {
    name.len() > 3 && name.bytes().all(|byte| byte.is_ascii_uppercase() || byte == b'_')
}

/// Whether the value has a format that is used for public data.
fn is_public_format(value: &str) -> bool {
    const PREFIXES: [&str; 11] = [
        "arn:", "urn:", "sha1-", "sha256-", "sha256:", "sha384-", "sha512-", "h1:", "ssh-", "npm:",
        "realm=",
    ];
    let is_blockchain_address = value.len() == 42 && value.starts_with("0x");
    let is_public_pem = value.starts_with("-----BEGIN") && !shapes::has_private_key_header(value)
        || value.starts_with("LS0tLS1CRUdJTi") && !shapes::is_encoded_private_key(value);
    PREFIXES.iter().any(|prefix| value.starts_with(prefix))
        || value.contains("://")
        || is_blockchain_address
        || is_public_pem
        || is_version_or_date(value)
        || is_path(value)
}

fn is_version_or_date(value: &str) -> bool {
    let unprefixed = value.trim_start_matches(['^', '~', '>', '<', '=', ' ', 'v']);
    let (number, rest) = split_while(unprefixed, |byte| byte.is_ascii_digit());
    match rest.as_bytes() {
        [b'.', b'0'..=b'9' | b'x' | b'*', ..] => (1..=4).contains(&number.len()),
        [b'-', b'0' | b'1', b'0'..=b'9', b'-', ..] => number.len() == 4,
        _ => false,
    }
}

fn is_path(value: &str) -> bool {
    const EXTENSIONS: [&str; 23] = [
        "sh", "pem", "key", "crt", "der", "p12", "pfx", "jks", "pub", "json", "yaml", "yml", "txt",
        "js", "ts", "py", "rs", "go", "md", "html", "png", "svg", "com",
    ];
    let is_rooted = ["./", "../", "~/"].iter().any(|root| value.starts_with(root))
        || value.get(1..3) == Some(":\\");
    let has_extension =
        value.rsplit_once('.').is_some_and(|(_, extension)| is_one_of(extension, &EXTENSIONS));
    // Base64 has slashes too, but not between lowercase words.
    let directory = prefix_while(value.trim_start_matches(['/', '@']), |byte| {
        byte.is_ascii_lowercase() || matches!(byte, b'-' | b'_' | b'.')
    });
    let has_directory = directory.len() >= 3
        && (value.starts_with('/') || value.contains('/'))
        && value.trim_start_matches(['/', '@']).strip_prefix(directory).is_some_and(|rest| {
            rest.is_empty() || rest.starts_with('/') && !Randomness::measure(rest).is_high()
        });
    is_rooted || has_extension || has_directory
}
