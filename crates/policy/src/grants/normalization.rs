//! Normalization of paths and URLs for argument rules.
//!
//! Providers decode and normalize a string in different ways, so a rule considers each result.
//! The argument itself is never rewritten.

use std::borrow::Cow;

use icu_normalizer::ComposingNormalizerBorrowed;
use percent_encoding::percent_decode_str;
use toolshed_mcp::text::is_hidden;
use url::{Host, Position, Url};

/// The number of encoding layers that the servers on a request's path might remove.
const MAX_DECODINGS: usize = 4;
/// The number of characters that one NFKC pass may add to a string's length in bytes.
const MAX_NFKC_GROWTH: usize = 32;
const SEPARATORS: [char; 2] = ['/', '\\'];
/// A URL parser ends the path at the first two, and a C string ends at the third.
const PATH_TERMINATORS: [char; 3] = ['?', '#', '\0'];

/// The strings of a deny rule, in normalized form.
#[derive(Default)]
pub(super) struct DeniedStrings {
    /// The rule's decoded prefix, or `None` if the rule compares whole values.
    prefix: Option<String>,
    /// The normalized forms of those strings that are paths or URLs.
    paths: Vec<String>,
    has_host: bool,
}

impl DeniedStrings {
    pub(super) fn from_prefix(prefix: &str) -> Self {
        let decoded = decode(prefix).unwrap_or(prefix.into()).replace('\\', "/");
        let mut denied = Self::default();
        denied.add_path(prefix, normalize_path_prefix);
        // Every normalized path starts with `/`, including a relative one.
        denied.paths.retain(|path| path != "/");
        Self { prefix: Some(decoded), ..denied }
    }

    pub(super) fn from_values(values: impl Iterator<Item = String>) -> Self {
        let mut denied = Self::default();
        values.for_each(|value| denied.add_path(&value, normalize_path));
        denied
    }

    fn add_path(&mut self, text: &str, normalize: fn(&str) -> String) {
        if !text.contains(SEPARATORS) {
            return;
        }
        let mut forms = vec![text.to_owned()];
        if let Ok(url) = Url::parse(text) {
            self.has_host |= url.has_host();
            forms.push(format_url(&url));
            forms.extend((url.scheme() == "file").then(|| url.path().to_owned()));
        }
        self.paths.extend(forms.iter().filter_map(|form| Some(normalize(&decode(form)?))));
    }

    pub(super) fn has_paths(&self) -> bool {
        !self.paths.is_empty()
    }

    /// Whether a provider might read `text` as a denied string.
    pub(super) fn may_match(&self, text: &str) -> bool {
        let Some(decoded) = decode(text) else { return true };
        if let Some(prefix) = self.prefix.as_ref().filter(|prefix| !prefix.is_empty())
            && decoded.trim_start().replace('\\', "/").starts_with(prefix)
        {
            return true;
        }
        if !self.has_paths() {
            return false;
        }
        if has_parent_segment(&decoded) || self.matches_path(&decoded) {
            return true;
        }
        // Parsers disagree on whether a backslash ends a URL's authority.
        let mut spellings = vec![text.replace('\\', "%5C"), text.to_owned(), decoded.into_owned()];
        spellings.dedup();
        let mut urls = spellings.iter().flat_map(|spelling| self.parse_urls(spelling));
        urls.any(|url| self.matches_url(&url))
    }

    /// Many HTTP clients supply the scheme if `text` has none.
    fn parse_urls(&self, text: &str) -> Vec<Url> {
        let mut urls = Vec::from_iter(Url::parse(text).ok());
        let is_absolute_path = text.starts_with('/') && !text.starts_with("//");
        if self.has_host && !is_absolute_path && !urls.iter().any(Url::has_host) {
            let with_scheme = |scheme| Url::parse(&format!("{scheme}://{}", text.trim())).ok();
            urls.extend(["http", "https"].into_iter().filter_map(with_scheme));
        }
        urls
    }

    fn matches_url(&self, url: &Url) -> bool {
        let matches = |text: &str| decode(text).is_none_or(|decoded| self.matches_path(&decoded));
        matches(&format_url(url)) || (!url.cannot_be_a_base() && matches(url.path()))
    }

    fn matches_path(&self, decoded: &str) -> bool {
        let truncated = decoded.split_once(PATH_TERMINATORS).map(|(path, _)| path);
        truncated.into_iter().chain([decoded]).map(normalize_path).any(|path| match self.prefix {
            Some(_) => self.paths.iter().any(|prefix| path.starts_with(prefix)),
            None => self.paths.contains(&path),
        })
    }
}

/// Whether `text` might name something outside `prefix` even if it starts with it, as
/// `/data/../etc` and `https://wiki.example@other.example` do.
pub(super) fn may_escape_prefix(text: &str, prefix: &str) -> bool {
    let ends_in_host = prefix
        .split_once("://")
        .is_some_and(|(_, authority)| !authority.is_empty() && !authority.contains('/'));
    let rest_of_segment = text.strip_prefix(prefix).and_then(|rest| rest.split('/').next());
    if ends_in_host && rest_of_segment.is_some_and(|rest| rest.contains('@')) {
        return true;
    }
    decode(text).is_none_or(|decoded| has_parent_segment(&decoded))
}

/// Whether decoding could change `text`.
pub(super) fn needs_decoding(text: &str) -> bool {
    !text.bytes().all(|byte| matches!(byte, b' '..=b'~') && byte != b'%')
}

/// Removes every layer of percent-encoding, hidden characters and Unicode compatibility forms.
/// Returns `None` for an encoding that has no standard meaning, or too many layers.
fn decode(text: &str) -> Option<Cow<'_, str>> {
    let mut text = Cow::Borrowed(text);
    for _ in 0..=MAX_DECODINGS {
        if !needs_decoding(&text) {
            return Some(text);
        }
        let decoded = decode_once(&text)?;
        if decoded == text {
            return Some(text);
        }
        text = decoded.into();
    }
    None
}

fn decode_once(text: &str) -> Option<String> {
    let bytes: Cow<[u8]> = percent_decode_str(text).into();
    // Some servers read overlong UTF-8, or `%u002e`, as ASCII.
    let is_overlong =
        |pair: &[u8]| matches!(pair, [0xc0 | 0xc1, 0x80..=0xbf] | [0xe0, 0x80..=0x81]);
    if bytes.windows(2).any(is_overlong) || text.contains("%u00") || text.contains("%U00") {
        return None;
    }
    let decoded = String::from_utf8_lossy(&bytes);
    let visible = decoded.chars().filter(|&character| character == '\0' || !is_hidden(character));
    let normalizer = ComposingNormalizerBorrowed::new_nfkc();
    let mut characters = normalizer.normalize_iter(visible);
    let normalized = characters.by_ref().take(text.len() + MAX_NFKC_GROWTH).collect();
    characters.next().is_none().then_some(normalized)
}

fn has_parent_segment(decoded: &str) -> bool {
    decoded.contains("..")
        && decoded.split(SEPARATORS).any(|segment| {
            let name = strip_parameters(segment).split(PATH_TERMINATORS).next();
            name.is_some_and(|name| name.trim() == "..")
        })
}

/// Java servers ignore what follows `;` in a segment.
fn strip_parameters(segment: &str) -> &str {
    segment.split_once(';').map_or(segment, |(name, _)| name)
}

/// Returns `/a/b/` for every spelling of the path `a/b`.
fn normalize_path(decoded: &str) -> String {
    let mut path = String::from("/");
    for segment in fold_case(decoded).split(SEPARATORS) {
        // Windows ignores trailing dots and spaces, and the `?` of `\\?\C:`.
        let name = strip_parameters(segment).trim_start().trim_end_matches(['.', ' ']);
        if !matches!(name, "" | "?") {
            path.extend([name, "/"]);
        }
    }
    path
}

/// The last segment of a prefix may be incomplete, so it gets no trailing `/`.
fn normalize_path_prefix(decoded: &str) -> String {
    let (directory, incomplete_name) = decoded.rsplit_once(SEPARATORS).unwrap_or(("", decoded));
    normalize_path(directory) + &fold_case(incomplete_name)
}

/// Also replaces `+`, which form decoding reads as a space.
fn fold_case(text: &str) -> String {
    text.to_uppercase().to_lowercase().replace('+', " ")
}

/// Formats `url` with no userinfo, default port or fragment, and with one spelling of its host.
fn format_url(url: &Url) -> String {
    let host = match url.host() {
        Some(Host::Ipv6(address)) if address.to_ipv4_mapped().is_some() => {
            address.to_canonical().to_string()
        }
        _ => url.host_str().unwrap_or_default().trim_end_matches('.').to_owned(),
    };
    format!("{}://{host}{}", url.scheme(), &url[Position::AfterHost..Position::AfterQuery])
}
