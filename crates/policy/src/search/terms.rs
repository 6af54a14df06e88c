//! The terms by which a text is indexed or sought. None depends on what else the index holds.

use rust_stemmers::{Algorithm, Stemmer};

use super::words::{fold, humps, is_ideograph, is_unspaced, runs, unaccented, windows};

/// A longer run is a hash or encoded data, not a word.
const MAX_WORD_BYTES: usize = 64;
/// Words that start with the same few letters are often forms of one, in any language.
const PART_LETTERS: usize = 4;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Kind {
    /// A tool's name, byte for byte.
    Name,
    /// A tool's name in any style.
    RestyledName,
    /// A word's stem, or two characters of a script without spaces.
    Word,
    /// A word's first letters, or one ideograph.
    Part,
    /// An English word of grammar. It counts only in a query that has nothing else.
    Grammar,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Term {
    pub kind: Kind,
    /// Stands for the text, which then need not be stored.
    hash: u64,
}

impl Term {
    fn new(kind: Kind, text: &str) -> Self {
        Self { kind, hash: ahash::RandomState::with_seeds(1, 2, 3, 4).hash_one(text) }
    }
}

pub(super) fn of_whole_name(name: &str) -> [Term; 2] {
    let letters: String = runs(&unaccented(name)).collect();
    [Term::new(Kind::Name, name), Term::new(Kind::RestyledName, fold(&letters, &mut String::new()))]
}

/// Names often run their words together, so a word may start anywhere in one.
pub(super) fn inside_name(name: &str, found: &mut impl FnMut(Term)) {
    let mut buffer = String::new();
    for word in runs(&unaccented(name)).flat_map(humps) {
        let word = fold(word, &mut buffer);
        windows(word, PART_LETTERS).skip(1).for_each(|part| found(Term::new(Kind::Part, part)));
    }
}

pub(super) fn of_text(text: &str, found: &mut impl FnMut(Term)) {
    let mut buffer = String::new();
    for run in runs(&unaccented(text)) {
        if run.starts_with(is_unspaced) {
            of_unspaced(run, found);
            continue;
        }
        // `GitHub` is sought as `github` too.
        let whole = (humps(run).next() != Some(run)).then_some(run);
        for word in humps(run).chain(whole).filter(|word| word.len() <= MAX_WORD_BYTES) {
            of_word(fold(word, &mut buffer), found);
        }
    }
}

fn of_unspaced(run: &str, found: &mut impl FnMut(Term)) {
    windows(run, 2).for_each(|pair| found(Term::new(Kind::Word, pair)));
    let singles = windows(run, 1).filter(|one| one.starts_with(is_ideograph) || *one == run);
    singles.for_each(|one| found(Term::new(Kind::Part, one)));
}

fn of_word(word: &str, found: &mut impl FnMut(Term)) {
    if is_grammar(word) {
        return found(Term::new(Kind::Grammar, word));
    }
    found(Term::new(Kind::Word, &Stemmer::create(Algorithm::English).stem(word)));
    if let Some(prefix) = windows(word, PART_LETTERS).next() {
        found(Term::new(Kind::Part, prefix));
    }
}

/// The closed word classes (pronouns, auxiliaries, prepositions and so on), and greetings.
#[rustfmt::skip]
fn is_grammar(word: &str) -> bool {
    matches!(word,
        "a" | "an" | "the" | "this" | "that" | "these" | "those" | "some" | "any" | "each" | "such"
        | "i" | "me" | "my" | "myself" | "we" | "us" | "our" | "you" | "your" | "he" | "him" | "his"
        | "she" | "her" | "it" | "its" | "they" | "them" | "their" | "there" | "here"
        | "what" | "which" | "who" | "whom" | "whose" | "when" | "where" | "why" | "how"
        | "am" | "is" | "are" | "was" | "were" | "be" | "been" | "being" | "do" | "does" | "did"
        | "have" | "has" | "had" | "having" | "can" | "could" | "will" | "would" | "shall"
        | "should" | "may" | "might" | "must" | "and" | "or" | "but" | "nor" | "if" | "so" | "than"
        | "then" | "because" | "while" | "as" | "also" | "very" | "too" | "just" | "not" | "please"
        | "of" | "to" | "in" | "on" | "at" | "by" | "for" | "from" | "with" | "about" | "into"
        | "through" | "during" | "between" | "s" | "t" | "m" | "d" | "ll" | "re" | "ve" | "don"
        | "all" | "both" | "either" | "neither" | "other" | "another" | "more" | "most" | "much"
        | "many" | "few" | "less" | "several" | "own" | "same" | "only" | "even" | "ever" | "still"
        | "yet" | "again" | "now" | "no" | "up" | "down" | "out" | "over" | "under" | "above"
        | "below" | "after" | "before" | "within" | "without" | "across" | "along" | "around"
        | "among" | "against" | "per" | "via" | "upon" | "toward" | "towards" | "since" | "until"
        | "whether" | "though" | "although" | "however" | "something" | "anything" | "everything"
        | "someone" | "anyone" | "one" | "yourself" | "mine" | "yours" | "ours" | "itself"
        | "themselves" | "really" | "quite" | "rather" | "hi" | "hello" | "hey" | "thanks")
}
