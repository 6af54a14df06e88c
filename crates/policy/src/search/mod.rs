//! Ranking tools for a query by BM25, as if only the caller's tools existed.

mod terms;
#[cfg(test)]
mod tests;
mod words;

use ahash::AHashMap;
use terms::{Kind, Term};

/// Each term of a query costs up to two passes over the tools that have it.
const MAX_QUERY_TERMS: usize = 192;

/// BM25's `k1` and `b`. A long description mostly says more, so length counts for little.
const SATURATION: f32 = 2.0;
const LENGTH_PENALTY: f32 = 0.3;

/// Weights, against a whole word in a description.
const HEADING: f32 = 2.0;
const PARAMETER: f32 = 0.5;
const PART: f32 = 0.3;

pub struct Document<'a> {
    pub name: &'a str,
    pub title: &'a str,
    pub description: &'a str,
    pub tags: &'a [String],
    pub parameters: &'a [&'a str],
}

#[derive(Default)]
pub struct Index {
    postings: AHashMap<Term, Vec<Posting>>,
    /// The number of words in each document.
    lengths: Vec<u32>,
}

struct Posting {
    document: u32,
    /// How often the term occurs there, each time weighted by its field.
    frequency: f32,
}

impl Index {
    /// Documents are numbered from 0 in the order added, and can be found at once.
    pub fn add(&mut self, document: &Document) {
        let number = self.lengths.len() as u32;
        let headings = [document.name, document.title].into_iter();
        let fields = (headings.chain(document.tags.iter().map(String::as_str)))
            .map(|text| (text, HEADING))
            .chain([(document.description, 1.0)])
            .chain(document.parameters.iter().map(|name| (*name, PARAMETER)));
        let mut length = 0;
        for (text, weight) in fields {
            terms::of_text(text, &mut |term| {
                length += u32::from(term.kind == Kind::Word);
                self.count(term, number, weight);
            });
        }
        terms::inside_name(document.name, &mut |term| self.count(term, number, 1.0));
        for term in terms::of_whole_name(document.name) {
            self.count(term, number, 1.0);
        }
        self.lengths.push(length);
    }

    /// The best `limit` matches among `visible` (ascending numbers), best first, ties by number.
    ///
    /// Every statistic comes from `visible` alone, so the order tells nothing about other documents.
    pub fn search(&self, query: &str, visible: &[u32], limit: usize) -> Vec<u32> {
        let mut ranking = Ranking::new(&self.lengths, visible);
        for (term, mentions) in query_terms(query) {
            let postings = self.postings.get(&term).map_or(&[][..], Vec::as_slice);
            ranking.score(postings, mentions.sqrt() * ranking.weight(term.kind, postings));
        }
        ranking.best(visible, limit)
    }

    fn count(&mut self, term: Term, document: u32, weight: f32) {
        let postings = self.postings.entry(term).or_default();
        match postings.last_mut() {
            Some(last) if last.document == document => last.frequency += weight,
            _ => postings.push(Posting { document, frequency: weight }),
        }
    }
}

/// Each term, and how often the query mentions it.
fn query_terms(query: &str) -> Vec<(Term, f32)> {
    let mut terms: Vec<(Term, f32)> = Vec::new();
    terms::of_text(query, &mut |term| {
        if let Some((_, mentions)) = terms.iter_mut().find(|(seen, _)| *seen == term) {
            *mentions += 1.0;
        } else if terms.len() < MAX_QUERY_TERMS {
            terms.push((term, 1.0));
        }
    });
    if terms.iter().any(|(term, _)| term.kind != Kind::Grammar) {
        terms.retain(|(term, _)| term.kind != Kind::Grammar);
    }
    if !terms.is_empty() {
        terms.extend(terms::of_whole_name(query.trim()).map(|term| (term, 1.0)));
    }
    terms
}

/// One query's scores, by document number.
struct Ranking {
    candidates: Vec<Candidate>,
    visible: usize,
}

#[derive(Clone, Copy)]
struct Candidate {
    /// The frequency at which a term earns half of its most. Infinite for a hidden document,
    /// which therefore earns nothing.
    damping: f32,
    score: f32,
}

impl Ranking {
    fn new(lengths: &[u32], visible: &[u32]) -> Self {
        let length = |number: &u32| lengths.get(*number as usize).copied().unwrap_or_default();
        let total: u64 = visible.iter().map(|number| u64::from(length(number))).sum();
        let per_word = LENGTH_PENALTY * visible.len() as f32 / total.max(1) as f32;
        let mut candidates = vec![Candidate { damping: f32::INFINITY, score: 0.0 }; lengths.len()];
        for number in visible {
            if let Some(candidate) = candidates.get_mut(*number as usize) {
                candidate.damping =
                    SATURATION * (1.0 - LENGTH_PENALTY + per_word * length(number) as f32);
            }
        }
        Self { candidates, visible: visible.len() }
    }

    fn score(&mut self, postings: &[Posting], weight: f32) {
        for &Posting { document, frequency } in postings {
            if let Some(candidate) = self.candidates.get_mut(document as usize) {
                candidate.score += weight * frequency / (frequency + candidate.damping);
            }
        }
    }

    fn weight(&self, kind: Kind, postings: &[Posting]) -> f32 {
        match kind {
            // Each is beyond any sum of the weights below it.
            Kind::Name => 1e14,
            Kind::RestyledName => 1e9,
            Kind::Word | Kind::Grammar => self.rarity(postings),
            Kind::Part => PART * self.rarity(postings),
        }
    }

    fn rarity(&self, postings: &[Posting]) -> f32 {
        let is_visible = |posting: &&Posting| {
            self.candidates.get(posting.document as usize).is_some_and(|it| it.damping.is_finite())
        };
        let holders = if self.visible == self.candidates.len() {
            postings.len()
        } else {
            postings.iter().filter(is_visible).count()
        };
        ((self.visible as f32 + 1.0) / (holders as f32 + 0.5)).ln()
    }

    fn best(&self, visible: &[u32], limit: usize) -> Vec<u32> {
        let mut best: Vec<(f32, u32)> = Vec::new();
        let mut to_beat = 0.0;
        for &number in visible {
            let score = self.candidates.get(number as usize).map_or(0.0, |it| it.score);
            if score > to_beat {
                best.insert(best.partition_point(|(other, _)| *other >= score), (score, number));
                best.truncate(limit);
                if best.len() == limit {
                    to_beat = best.last().map_or(f32::INFINITY, |(score, _)| *score);
                }
            }
        }
        best.into_iter().map(|(_, number)| number).collect()
    }
}
