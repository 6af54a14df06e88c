//! Finding bytes that come every few words, where a call to `memchr` for each costs more than the search.

use wide::u8x16;

const LANES: usize = 16;
const BLOCK: usize = u64::BITS as usize;

/// Tests a block at a time, and keeps the block's other hits for the next question.
pub struct Sieve<'a, Test> {
    bytes: &'a [u8],
    test: Test,
    block_start: usize,
    hits: u64,
}

/// Sets the lanes that hold a wanted byte. It must not want 0xFF, which pads the last block.
pub trait LaneTest: Fn(u8x16) -> u8x16 {}

impl<Test: Fn(u8x16) -> u8x16> LaneTest for Test {}

pub fn any_of<const N: usize>(wanted: [u8; N]) -> impl LaneTest {
    move |lanes: u8x16| {
        wanted.iter().fold(u8x16::ZERO, |hits, &byte| hits | lanes.simd_eq(u8x16::splat(byte)))
    }
}

impl<'a, Test: LaneTest> Sieve<'a, Test> {
    pub fn new(text: &'a str, test: Test) -> Self {
        let mut sieve = Self { bytes: text.as_bytes(), test, block_start: 0, hits: 0 };
        sieve.load(0);
        sieve
    }

    /// The first hit at or after `from`.
    #[inline(always)]
    pub(crate) fn find(&mut self, mut from: usize) -> Option<usize> {
        while from < self.bytes.len() {
            if from.wrapping_sub(self.block_start) >= BLOCK {
                self.load(from);
            }
            match self.hits >> (from - self.block_start) {
                0 => from = self.block_start + BLOCK,
                ahead => return Some(from + ahead.trailing_zeros() as usize),
            }
        }
        None
    }

    pub(crate) fn positions(mut self) -> impl Iterator<Item = usize> {
        let mut from = 0;
        std::iter::from_fn(move || self.find(from).inspect(|at| from = at + 1))
    }

    /// The start of the first run of 16 hits at or after `from`.
    pub fn find_run(&self, from: usize) -> Option<usize> {
        let mut start = from;
        while let Some(rest) = self.bytes.get(start..) {
            let hits = rest
                .first_chunk()
                .map_or_else(|| self.hits_in(&padded(rest)), |block| self.hits_in(block));
            match [1, 2, 4, 8].iter().fold(hits, |runs, shift| runs & (runs >> shift)) {
                // The blocks overlap, so that every run is whole in one of them.
                0 => start += BLOCK - LANES,
                runs => return Some(start + runs.trailing_zeros() as usize),
            }
        }
        None
    }

    fn load(&mut self, start: usize) {
        let rest = self.bytes.get(start..).unwrap_or_default();
        self.block_start = start;
        self.hits = match rest.first_chunk() {
            Some(block) => self.hits_in(block),
            None => self.hits_in(&padded(rest)),
        };
    }

    #[inline(always)]
    fn hits_in(&self, block: &[u8; BLOCK]) -> u64 {
        let part = |index: usize| {
            let lanes = block.as_chunks::<LANES>().0.get(index).copied().unwrap_or_default();
            u64::from((self.test)(lanes.into()).to_bitmask()) << (index * LANES)
        };
        part(0) | part(1) | part(2) | part(3)
    }
}

fn padded(end: &[u8]) -> [u8; BLOCK] {
    let mut block = [0xff; BLOCK];
    block.iter_mut().zip(end).for_each(|(padding, byte)| *padding = *byte);
    block
}

#[cfg(test)]
mod tests {
    use toolshed_testing::{for_all, test};

    use super::*;

    #[test]
    fn finds_the_first_run_at_any_offset() {
        for_all(("(a{0,15} ){0,20}", "a{14,18}", "( a{0,20}){0,3}"), |(before, run, after)| {
            let text = before + &run + &after;
            assert_eq!(Sieve::new(&text, any_of(*b"a")).find_run(0), text.find(&"a".repeat(16)));
        });
    }

    #[test]
    fn finds_what_a_plain_search_does_from_anywhere() {
        for_all(
            ("(a{0,90}[:=é]){0,6}", proptest::collection::vec(0..400_usize, 5)),
            |(text, starts)| {
                let mut sieve = Sieve::new(&text, any_of(*b":="));
                let all: Vec<usize> = text.match_indices([':', '=']).map(|(at, _)| at).collect();
                for from in starts {
                    assert_eq!(sieve.find(from), all.iter().copied().find(|at| *at >= from));
                }
                assert_eq!(sieve.positions().collect::<Vec<_>>(), all);
            },
        );
    }
}
