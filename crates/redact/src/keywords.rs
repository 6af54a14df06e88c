//! The single pass over a text that finds every position worth a closer look.

use std::cmp::Reverse;
use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, MatchKind};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Keyword {
    /// Part of a name that may announce a credential.
    Name,
    /// What may separate a URL's scheme from its user and password.
    Url,
    /// A one-letter option, which some programs take a password with.
    ShortOption,
    /// The prefix of a well-known token that is too short for the search in `shapes`.
    TokenPrefix,
    /// The name of a JSON member that holds base64, or the type of a Kubernetes Secret.
    Container,
}

// The search compares as many leading bytes as its shortest keyword has, and slows down with each
// keyword. One search for both lists takes three times as long as these two.
const SHORT_KEYWORDS: &[(Keyword, &[&str])] = &[
    (Keyword::Name, &["key", "pwd", "_pw", "psk", "jwt"]),
    (Keyword::ShortOption, &[" -p", " -u", " -a", " -w", "\"-p", "\"-u"]),
    (Keyword::TokenPrefix, &["sk-", "hf_", "eyj", "sg."]),
    (Keyword::Url, &["://"]),
];
const LONG_KEYWORDS: &[(Keyword, &[&str])] = &[
    (Keyword::Name, &["pass", "secret", "token", "auth", "cred", "cookie", "bearer"]),
    (
        Keyword::Name,
        &["sig=", "signature=", "identified ", "login(", "tconnection(", "rootpw", "bindpw"],
    ),
    (Keyword::Name, &["o-securestr"]),
    (Keyword::ShortOption, &[" --user"]),
    (Keyword::Url, &["@tcp(", ":5432:"]),
    (Keyword::Container, &["blob\"", "base64\"", "opaque"]),
];
const MAX_KEYWORD_BYTES: usize = 12;
/// Small enough that a chunk is still in the processor's cache when it is searched.
const CHUNK_BYTES: usize = 4096;

static SEARCHERS: LazyLock<[Searcher; 2]> =
    LazyLock::new(|| [SHORT_KEYWORDS, LONG_KEYWORDS].map(Searcher::new));

struct Searcher {
    automaton: AhoCorasick,
    kinds: Vec<Keyword>,
}

impl Searcher {
    #[expect(clippy::expect_used, reason = "the keywords are constants, and every test uses them")]
    fn new(lists: &[(Keyword, &[&str])]) -> Self {
        let entries = lists.iter().flat_map(|(kind, list)| list.iter().map(|word| (*kind, word)));
        let (kinds, patterns): (_, Vec<Vec<u8>>) =
            entries.map(|(kind, word)| (kind, word.bytes().map(fold_case).collect())).unzip();
        let automaton = AhoCorasick::builder().match_kind(MatchKind::LeftmostFirst).build(patterns);
        Self { automaton: automaton.expect("valid keywords"), kinds }
    }
}

/// The library's case-insensitive search is not vectorized, so the text is folded instead. That
/// also makes some punctuation equal, so a match is only a hint.
fn fold_case(byte: u8) -> u8 {
    byte | 0x20
}

/// The keywords of a text in any letter case, with their offsets, in order.
pub(super) struct Keywords<'t> {
    text: &'t [u8],
    folded_chunk: Vec<u8>,
    next_chunk_start: usize,
    /// The matches in the current chunk, last first.
    pending: Vec<(usize, Keyword)>,
}

impl<'t> Keywords<'t> {
    pub(super) fn new(text: &'t str) -> Self {
        let (folded_chunk, pending) = Default::default();
        Self { text: text.as_bytes(), folded_chunk, next_chunk_start: 0, pending }
    }

    /// The offset of the next keyword that is not before `offset`.
    pub(super) fn find_from(&mut self, offset: usize) -> Option<usize> {
        self.next_chunk_start = self.next_chunk_start.max(offset);
        self.map(|(found, _)| found).find(|found| *found >= offset)
    }

    fn search_next_chunk(&mut self) {
        let start = self.next_chunk_start;
        let rest = self.text.get(start..).unwrap_or_default();
        let chunk = rest.get(..CHUNK_BYTES + MAX_KEYWORD_BYTES).unwrap_or(rest);
        self.folded_chunk.clear();
        self.folded_chunk.extend(chunk.iter().copied().map(fold_case));
        for Searcher { automaton, kinds } in &*SEARCHERS {
            let matches = automaton.find_iter(&self.folded_chunk);
            self.pending.extend(matches.filter(|found| found.start() < CHUNK_BYTES).filter_map(
                |found| Some((start + found.start(), *kinds.get(found.pattern().as_usize())?)),
            ));
        }
        self.pending.sort_by_key(|(offset, _)| Reverse(*offset));
        self.next_chunk_start += CHUNK_BYTES;
    }
}

impl Iterator for Keywords<'_> {
    type Item = (usize, Keyword);

    fn next(&mut self) -> Option<Self::Item> {
        while self.pending.is_empty() && self.next_chunk_start < self.text.len() {
            self.search_next_chunk();
        }
        self.pending.pop()
    }
}
