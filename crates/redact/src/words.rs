//! Telling words from random characters, and the vocabulary of values that are not secrets.

use std::sync::LazyLock;

use ahash::AHashMap;

use crate::MARKER;
use crate::slices::split_while;

/// For each letter, the letters that commonly follow it in English words and in identifiers.
#[rustfmt::skip]
const FOLLOWERS: [&str; 26] = [
    "bcdfgiklmnprstuvwxyz", "abeilorstuy", "acehiklorstuy", "adegilorstuy",
    "abcdefghiklmnopqrstuvwxy", "aefilortuy", "aeghilmnorsu", "aeilmorstuy", "abcdefgklmnoprstvxz",
    "aeosu", "aeis", "acdefiklmopstuvy", "abeilmopsuy", "acdefgiklmnopstuvy",
    "abcdefgiklmnoprstuvwxy", "acehiloprstuy", "lu", "abcdefgiklmnoprstuvwy", "acehiklmnopqstuwy",
    "acehilmoprstuwy", "abcdefgilmnoprst", "aeio", "aehinors", "ceipt", "eilmnopst", "aeio",
];

/// What a word says about the value that it is part of.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum WordClass {
    /// Only in text that the reader is meant to replace, or that names a type or a constant.
    Placeholder,
    /// In names of credentials, and in the values of tests.
    Descriptive,
    /// In sentences.
    Grammar,
}

const PLACEHOLDER_WORDS: &str = "your yours yourpassword here placeholder redacted replace insert \
    todo example xxx xxxx masked hidden filtered omitted null nil none undefined true false \
    string str bytes boolean bool int integer number object any optional required unknown empty \
    enabled disabled include omit origin";
const DESCRIPTIVE_WORDS: &str = "password passwords passwd pass passphrase pwd pw secret secrets \
    token tokens key keys apikey auth authorization credential credentials creds cookie cookies \
    bearer basic jwt oauth api access refresh session client user username admin root guest login \
    test tests testing fake dummy mock sample demo default foo bar baz qux foobar abc xyz my some \
    new old bad wrong invalid valid expired change changeme changeit value name id env file path \
    ref config data type header hash hashed postgres mysql redis tls cert ";
const GRAMMAR_WORDS: &str = "a an the is are was be not no to of for in on or and with must \
    should can cannot has have this that it you if by from as at de la le";
/// These also count inside a compound such as `mytestuser`.
const DESCRIPTIVE_STEMS: [&str; 12] = [
    "pass", "pwd", "secret", "token", "key", "auth", "test", "fake", "dummy", "mock", "s3cr",
    "p4ss",
];

pub(super) fn classify_word(word: &str) -> Option<WordClass> {
    static CLASSES: LazyLock<AHashMap<&[u8], WordClass>> = LazyLock::new(|| {
        let lists = [
            (PLACEHOLDER_WORDS, WordClass::Placeholder),
            (DESCRIPTIVE_WORDS, WordClass::Descriptive),
            (GRAMMAR_WORDS, WordClass::Grammar),
        ];
        let entries = |(list, class): (&'static str, _)| {
            list.split(' ').map(move |word| (word.as_bytes(), class))
        };
        lists.into_iter().flat_map(entries).collect()
    });
    let mut buffer = [0; 16];
    let lowercase = buffer.get_mut(..word.len())?;
    lowercase.copy_from_slice(word.as_bytes());
    lowercase.make_ascii_lowercase();
    CLASSES.get(&*lowercase).copied()
}

pub(super) fn has_descriptive_stem(value: &str) -> bool {
    let lowercase = value.to_ascii_lowercase();
    DESCRIPTIVE_STEMS.iter().any(|stem| lowercase.contains(stem))
}

/// The runs of ASCII letters, split where camel case starts a word: `getHTTPKey2` has three.
pub(super) fn split_words(mut text: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let start = split_while(text, |byte| !byte.is_ascii_alphabetic()).1;
        let (capitals, rest) = split_while(start, |byte| byte.is_ascii_uppercase());
        let lowercase = split_while(rest, |byte| byte.is_ascii_lowercase()).0;
        let length = match (capitals.len(), lowercase.len()) {
            (count @ 2.., 1..) => count - 1,
            (count, lowercase_count) => count + lowercase_count,
        };
        let (word, rest) = start.split_at_checked(length).filter(|_| length > 0)?;
        text = rest;
        Some(word)
    })
}

/// Whether `word` could be pronounced. About half of all pairs of random letters are uncommon.
fn is_pronounceable(word: &str) -> bool {
    let is_uncommon = |(first, second): &(u8, u8)| {
        let followers = FOLLOWERS.get(usize::from(first.to_ascii_lowercase().wrapping_sub(b'a')));
        followers.is_none_or(|list| !list.bytes().any(|byte| byte == second.to_ascii_lowercase()))
    };
    let uncommon_count = word.bytes().zip(word.bytes().skip(1)).filter(is_uncommon).count();
    word.len() >= 3 && uncommon_count <= word.len() / 7 || classify_word(word).is_some()
}

/// How many of a text's letters and digits look random.
#[derive(Clone, Copy, Default)]
pub(super) struct Randomness {
    pub alphanumeric_count: usize,
    pub random_count: usize,
}

impl Randomness {
    pub(super) fn measure(text: &str) -> Self {
        let mut total = Self::default();
        for run in text.split(|character: char| !character.is_ascii_alphanumeric()) {
            total.alphanumeric_count += run.len();
            total.random_count += count_random_bytes(run);
        }
        total
    }

    /// Whether at least half is random, and more than an abbreviation would explain.
    pub(super) fn is_high(self) -> bool {
        self.random_count >= 5 && self.random_count * 2 >= self.alphanumeric_count
    }
}

/// Whether `run` is a name such as `wantStderr`: letters only, with a capital every few of them.
fn is_camel_case(run: &str) -> bool {
    let is_regular =
        |word: &str| (3..=9).contains(&word.len()) && word.ends_with(char::is_lowercase);
    run.starts_with(char::is_lowercase)
        && run.contains(char::is_uppercase)
        && !run.contains(char::is_numeric)
        && split_words(run).all(is_regular)
}

/// Numbers, short variable names, abbreviations and a word's numeric suffix are not random.
fn count_random_bytes(run: &str) -> usize {
    let stem = run.trim_end_matches(|character: char| character.is_ascii_digit());
    let is_abbreviation = run.len() <= 7 && run.bytes().all(|byte| byte.is_ascii_lowercase());
    if stem.is_empty()
        || run.len() <= 2
        || is_abbreviation
        || is_camel_case(run)
        || run.len() < 24 && run.contains("25519")
    {
        return 0;
    }
    let words = split_words(stem).filter(|word| is_pronounceable(word));
    // Random text has pronounceable fragments too, but they are short.
    let (long, short) = words.fold((0, 0), |(long, short), word| match word.len() {
        length @ 5.. => (long + length, short),
        length => (long, short + length),
    });
    match stem.len() - long - short {
        0 => 0,
        unexplained if unexplained * 3 < stem.len() => unexplained,
        _ => run.len() - long,
    }
}

/// Whether the value was already hidden or cut short: `****`, `sk-xxxxxx`, `eyJhbG...`.
pub(super) fn is_masked(value: &str) -> bool {
    ["***", "xxxxx", "XXXXX", "...", "…", "•", MARKER].iter().any(|mask| value.contains(mask))
}
