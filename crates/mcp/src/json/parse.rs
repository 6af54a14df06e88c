//! Strict parsing: UTF-8 only, no repeated key, bounded depth.

use std::borrow::Cow;

use jiter::{Jiter, JiterError, Peek};

use super::strings::{Strings, strings};
use super::{Json, Kind, Member};
use crate::byte_scanner::LaneTest;
use crate::text::excerpt;

/// The deepest nesting that any parse accepts; it keeps every recursive walk off the stack's end.
pub const MAX_DEPTH: usize = 120;

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{cause} at byte {offset}")]
pub struct SyntaxError {
    pub offset: usize,
    pub cause: Cause,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Cause {
    #[error("invalid UTF-8")]
    NotUtf8,
    #[error("{0}")]
    Malformed(String),
    #[error("duplicate key `{0}`")]
    DuplicateKey(String),
    #[error("nesting deeper than {0} levels")]
    TooDeep(usize),
}

impl<'a> Json<'a> {
    pub fn parse(source: &'a str) -> Result<Self, SyntaxError> {
        Self::parse_within(source, MAX_DEPTH)
    }

    pub fn parse_bytes(source: &'a [u8], max_depth: usize) -> Result<Self, SyntaxError> {
        let source = simdutf8::compat::from_utf8(source)
            .map_err(|error| SyntaxError { offset: error.valid_up_to(), cause: Cause::NotUtf8 })?;
        Self::parse_within(source, max_depth.min(MAX_DEPTH))
    }

    fn parse_within(source: &'a str, max_depth: usize) -> Result<Self, SyntaxError> {
        let (root, repeats) = Self::parse_noting_repeats(source, max_depth)?;
        repeats.into_iter().next().map_or(Ok(root), Err)
    }

    /// Reads on past repeated keys, so that a file's every mistake can be reported.
    pub fn parse_noting_repeats(
        source: &'a str,
        max_depth: usize,
    ) -> Result<(Self, Vec<SyntaxError>), SyntaxError> {
        let mut parser = Parser {
            source,
            tokens: Jiter::new(source.as_bytes()),
            tokens_start: 0,
            strings: strings(source),
            max_depth,
            open_elements: Vec::new(),
            open_members: Vec::new(),
            repeats: Vec::new(),
        };
        match parser.document() {
            Ok(root) => Ok((root, parser.repeats)),
            Err(Failure::Other(error)) => Err(error),
            Err(Failure::Token(JiterError { index, error_type })) => Err(SyntaxError {
                offset: parser.tokens_start + index,
                cause: Cause::Malformed(error_type.to_string()),
            }),
        }
    }
}

struct Parser<'a, Test> {
    source: &'a str,
    /// Starts afresh after each string, since it cannot be moved past one.
    tokens: Jiter<'a>,
    tokens_start: usize,
    strings: Strings<'a, Test>,
    max_depth: usize,
    /// The children so far of every unfinished container. Each then gets one allocation, with no
    /// spare room, which would let 4 MiB of tiny nested arrays take hundreds.
    open_elements: Vec<Json<'a>>,
    open_members: Vec<Member<'a>>,
    repeats: Vec<SyntaxError>,
}

#[derive(derive_more::From)]
enum Failure {
    Token(JiterError),
    Other(SyntaxError),
}

impl<'a, Test: LaneTest> Parser<'a, Test> {
    fn document(&mut self) -> Result<Json<'a>, Failure> {
        let first = self.tokens.peek()?;
        let root = self.value(first, 0)?;
        self.tokens.finish()?;
        Ok(root)
    }

    fn value(&mut self, first: Peek, depth: usize) -> Result<Json<'a>, Failure> {
        let start = self.position();
        let kind = match first {
            Peek::Array | Peek::Object if depth == self.max_depth => {
                return Err(SyntaxError { offset: start, cause: Cause::TooDeep(depth) }.into());
            }
            Peek::Array => Kind::Array(self.elements(depth + 1)?),
            Peek::Object => Kind::Object(self.members(depth + 1)?),
            Peek::String => {
                let (text, end) = self.strings.read(start)?;
                self.tokens = Jiter::new(self.source.as_bytes().get(end..).unwrap_or_default());
                self.tokens_start = end;
                Kind::String(text)
            }
            Peek::True | Peek::False => Kind::Bool(self.tokens.known_bool(first)?),
            Peek::Null => self.tokens.known_null().map(|()| Kind::Null)?,
            _ => {
                self.tokens.known_number_bytes(first)?;
                Kind::Number(Cow::Borrowed(self.read_since(start)))
            }
        };
        Ok(Json { raw: self.read_since(start), kind })
    }

    fn elements(&mut self, depth: usize) -> Result<Vec<Json<'a>>, Failure> {
        let outer = self.open_elements.len();
        let mut next = self.tokens.known_array()?;
        while let Some(first) = next {
            let element = self.value(first, depth)?;
            self.open_elements.push(element);
            next = self.tokens.array_step()?;
        }
        Ok(close(&mut self.open_elements, outer))
    }

    fn members(&mut self, depth: usize) -> Result<Vec<Member<'a>>, Failure> {
        let (source, outer) = (self.source, self.open_members.len());
        let mut next = self.tokens.known_object()?.map(|key| keep(source, key));
        while let Some(key) = next {
            let first = self.tokens.peek()?;
            let value = self.value(first, depth)?;
            self.open_members.push((key, value));
            next = self.tokens.next_key()?.map(|key| keep(source, key));
        }
        let members = close(&mut self.open_members, outer);
        if let Some((key, value)) = first_repeat(&members) {
            let cause = Cause::DuplicateKey(excerpt(key));
            self.repeats.push(SyntaxError { offset: value.offset_in(source), cause });
        }
        Ok(members)
    }

    fn position(&self) -> usize {
        self.tokens_start + self.tokens.current_index()
    }

    #[inline(always)]
    fn read_since(&self, start: usize) -> &'a str {
        self.source.get(start..self.position()).unwrap_or_default()
    }
}

/// Takes the children after the first `outer`. A huge list is moved, since a copy would double it.
fn close<T>(open: &mut Vec<T>, outer: usize) -> Vec<T> {
    const HUGE: usize = 4096;
    if open.len() - outer < HUGE.max(outer) {
        return open.split_off(outer);
    }
    let outer = open.drain(..outer).collect();
    let mut children = std::mem::replace(open, outer);
    children.shrink_to_fit();
    children
}

/// Borrows `text` where it is a slice of `source`; a string that had escapes lives in scratch space.
#[inline(always)]
fn keep<'a>(source: &'a str, text: &str) -> Cow<'a, str> {
    let start = text.as_ptr().addr().wrapping_sub(source.as_ptr().addr());
    let in_source = source.get(start..).and_then(|rest| rest.get(..text.len()));
    in_source.map_or_else(|| Cow::Owned(text.to_owned()), Cow::Borrowed)
}

fn first_repeat<'m, 'a>(members: &'m [Member<'a>]) -> Option<&'m Member<'a>> {
    const FEW: usize = 16;
    if members.len() <= FEW {
        let seen_before = |index, key| members.iter().take(index).any(|(other, _)| other == key);
        return members.iter().enumerate().find(|(i, (key, _))| seen_before(*i, key)).map(|m| m.1);
    }
    let mut seen = ahash::AHashSet::with_capacity(members.len());
    members.iter().find(|(key, _)| !seen.insert(key.as_ref()))
}

#[cfg(test)]
mod tests {
    use toolshed_testing::{any_json, for_all, test};

    use super::*;

    fn cause(source: &str) -> Cause {
        Json::parse_bytes(source.as_bytes(), 3).unwrap_err().cause
    }

    #[test]
    fn nodes_keep_their_source_text() {
        let json = Json::parse(r#" {"b": [1.10, 9007199254740993], "a\n": "\u00e9"} "#).unwrap();
        assert_eq!(json.get("b").unwrap().raw, "[1.10, 9007199254740993]");
        assert_eq!(json.at("b.0").unwrap().as_number(), Some("1.10"));
        assert_eq!(json.get("a\n").unwrap().as_str(), Some("é"));
    }

    #[test]
    fn repeated_keys_are_refused_however_spelled() {
        assert_eq!(cause(r#"[{"a":1,"\u0061":2}]"#), Cause::DuplicateKey("a".into()));
        let many: String = (0..40).map(|n| format!(r#""k{n}":0,"#)).collect();
        assert_eq!(cause(&format!(r#"{{{many}"k7":0}}"#)), Cause::DuplicateKey("k7".into()));
    }

    #[test]
    fn depth_is_bounded() {
        assert!(Json::parse_bytes(b"[[[1]]]", 3).is_ok());
        assert_eq!(cause(&"[".repeat(1_000_000)), Cause::TooDeep(3));
    }

    #[test]
    fn near_json_is_refused() {
        for source in ["", "NaN", "-Infinity", "01", "1.", "[1,]", "{} {}", r#""\ud800""#, "'a'"] {
            assert!(matches!(cause(source), Cause::Malformed(_)), "{source}");
        }
        assert_eq!(Json::parse_bytes(b"\"\xff\"", 3).unwrap_err().cause, Cause::NotUtf8);
    }

    #[test]
    fn strings_are_read_and_refused_as_serde_json_does() {
        let piece = r#"a{0,70}|é|"|\\|\\["\\/bfnrtx]|\\u(00e9|d83d|DE00|\+041|12)|\n|\x1f|\x7f"#;
        for_all(proptest::collection::vec(piece, 0..6), |pieces| {
            let source = format!(r#"["\n","{}"]"#, pieces.concat());
            let ours = Json::parse(&source).ok().map(|json| json.compact());
            let theirs = serde_json::from_str::<serde_json::Value>(&source).ok();
            assert_eq!(ours, theirs.map(|value| value.to_string()), "{source}");
        });
    }

    #[test]
    fn a_mistake_after_a_string_is_placed_in_the_whole_source() {
        assert_eq!(Json::parse(r#"["a","b" x]"#).unwrap_err().offset, 9);
    }

    #[test]
    fn a_huge_list_takes_none_of_its_neighbours() {
        let source = format!("[1,[{}],2]", vec!["0"; 5000].join(","));
        assert_eq!(Json::parse(&source).unwrap().compact(), source);
    }

    #[test]
    fn agrees_with_serde_json() {
        for_all(any_json(), |value| {
            let pretty = serde_json::to_string_pretty(&value).unwrap();
            assert_eq!(Json::parse(&pretty).unwrap().compact(), value.to_string());
        });
    }
}
