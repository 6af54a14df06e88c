//! Reading a document's strings. The tokenizer would pass over each twice, and in Wasm a byte at a time.

use std::borrow::Cow;
use std::mem;

use wide::u8x16;

use super::escapes::escape;
use super::{Cause, SyntaxError};
use crate::byte_scanner::{LaneTest, Sieve, any_of};

pub(super) struct Strings<'a, Test> {
    source: &'a str,
    stops: Sieve<'a, Test>,
    decoded: String,
}

pub(super) fn strings(source: &str) -> Strings<'_, impl LaneTest> {
    let is_stop = |lanes: u8x16| any_of(*br#""\"#)(lanes) | lanes.simd_le(u8x16::splat(0x1f));
    Strings { source, stops: Sieve::new(source, is_stop), decoded: String::new() }
}

impl<'a, Test: LaneTest> Strings<'a, Test> {
    /// The string whose opening quote is at `quote`, and where the source goes on after it.
    pub(super) fn read(&mut self, quote: usize) -> Result<(Cow<'a, str>, usize), SyntaxError> {
        let source = self.source;
        let mut start = quote + 1;
        self.decoded.clear();
        loop {
            let stop = self.stops.find(start).unwrap_or(source.len());
            let plain = source.get(start..stop).unwrap_or_default();
            let problem = match source.as_bytes().get(stop..).unwrap_or_default() {
                [b'"', ..] => return Ok((self.finish(plain), stop + 1)),
                rest @ [b'\\', ..] => match escape(rest) {
                    Some((length, character)) => {
                        // Enough for any string that is left, so that it grows only once.
                        self.decoded.reserve(source.len() - start);
                        self.decoded.push_str(plain);
                        self.decoded.push(character);
                        start = stop + length;
                        continue;
                    }
                    None => "invalid escape, or half a surrogate pair",
                },
                [_, ..] => "control character in a string",
                [] => "unfinished string",
            };
            return Err(SyntaxError { offset: stop, cause: Cause::Malformed(problem.into()) });
        }
    }

    fn finish(&mut self, last: &'a str) -> Cow<'a, str> {
        if self.decoded.is_empty() {
            return Cow::Borrowed(last);
        }
        self.decoded.push_str(last);
        let fills_the_buffer = self.decoded.len() > self.decoded.capacity() / 2;
        Cow::Owned(if fills_the_buffer {
            mem::take(&mut self.decoded)
        } else {
            self.decoded.clone()
        })
    }
}
