//! The `pattern` keyword, under the [`Meter`].
//!
//! The validator's own compiles all of a schema's patterns at once and cannot be stopped inside a
//! match, and either can take many seconds.

use std::cell::Cell;
use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use jsonschema::{Keyword, ValidationError};
use jsonschema_regex::{RepeatedClass, Search, search_form, to_rust_regex, to_standard_regex};
use regex_automata::Input;
use regex_automata::hybrid::dfa::{Cache, DFA};
use regex_automata::nfa::thompson;
use regex_automata::util::pool::Pool;

use super::instance::{Instance, Tree};
use super::validation_deadline::Meter;

pub(super) const MAX_BACKTRACKS: usize = 100_000;
const MAX_AUTOMATON_BYTES: usize = 10 << 20;
/// At worst, each byte of text visits every state of the automaton.
const BYTES_PER_STEP: usize = 8;
const STATES_PER_STEP: usize = 1024;

thread_local! {
    /// Not kept in the meter, since the validator hands over property names without one.
    static UNDECIDED: Cell<bool> = const { Cell::new(false) };
}

/// Whether a match was given up since the last call. Under `not`, that would pass for a mismatch.
pub(super) fn take_undecided() -> bool {
    UNDECIDED.take()
}

/// One schema's patterns. Those that are equal are compiled once.
#[derive(Default)]
pub(super) struct Patterns(Mutex<HashMap<String, Pattern>>);

impl Patterns {
    pub(super) fn get(&self, source: &str) -> Pattern {
        let mut known = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let new = || Pattern { source: source.into(), engine: Arc::default() };
        known.entry(source.to_owned()).or_insert_with(new).clone()
    }
}

#[derive(Clone)]
pub(super) struct Pattern {
    source: Arc<str>,
    engine: Arc<OnceLock<Option<Engine>>>,
}

impl<'i> Keyword<'i, Tree> for Pattern {
    fn validate(&self, instance: Instance<'i>) -> Result<(), ValidationError<'i>> {
        if self.is_valid(instance) {
            return Ok(());
        }
        Err(ValidationError::custom(format!(r#"the value does not match "{}""#, self.source)))
    }

    fn is_valid(&self, instance: Instance<'i>) -> bool {
        let Some(text) = instance.json.as_str() else { return true };
        let verdict = self.matches(text, instance.meter);
        UNDECIDED.set(UNDECIDED.get() || verdict.is_none());
        verdict.unwrap_or(false)
    }
}

impl Pattern {
    pub(super) fn compiles(&self) -> bool {
        self.engine().is_some()
    }

    fn engine(&self) -> Option<&Engine> {
        self.engine.get_or_init(|| Engine::compile(&self.source)).as_ref()
    }

    fn matches(&self, text: &str, meter: Option<&Meter>) -> Option<bool> {
        (self.engine.get().is_some() || meter.is_none_or(Meter::has_time)).then_some(())?;
        match self.engine()? {
            Engine::Counting(class) => {
                meter.is_none_or(|meter| meter.may_read(text)).then(|| class.is_match(text))
            }
            Engine::Automaton(automaton) => automaton.matches(text, meter),
            Engine::Backtracking(regex) => meter
                .is_none_or(|meter| meter.may_match_uninterrupted(text))
                .then(|| regex.is_match(text).ok())?,
        }
    }
}

enum Engine {
    /// For such as `^.{1,100000}$`, whose automaton would be huge.
    Counting(RepeatedClass),
    Automaton(Box<Automaton>),
    /// For lookarounds and backreferences.
    Backtracking(Box<fancy_regex::Regex>),
}

impl Engine {
    fn compile(source: &str) -> Option<Self> {
        Self::linear(source).or_else(|| {
            let mut builder = fancy_regex::RegexBuilder::new(&to_rust_regex(source).ok()?);
            Some(Self::Backtracking(builder.backtrack_limit(MAX_BACKTRACKS).build().ok()?.into()))
        })
    }

    fn linear(source: &str) -> Option<Self> {
        let translated = to_standard_regex(source).ok()?;
        let automaton = match search_form(source, &translated) {
            Some(Search::RepeatedClass(class)) => return Some(Self::Counting(class)),
            Some(Search::Collapsed(shorter)) => Automaton::new(&shorter),
            None => Automaton::new(&translated),
        };
        Some(Self::Automaton(automaton?.into()))
    }
}

struct Automaton {
    dfa: DFA,
    caches: Pool<Option<Cache>>,
}

impl Automaton {
    fn new(regex: &str) -> Option<Self> {
        let dfa = DFA::builder()
            .configure(DFA::config().skip_cache_capacity_check(true))
            .thompson(thompson::Config::new().nfa_size_limit(Some(MAX_AUTOMATON_BYTES)))
            .build(regex);
        Some(Self { dfa: dfa.ok()?, caches: Pool::new(|| None) })
    }

    fn matches(&self, text: &str, meter: Option<&Meter>) -> Option<bool> {
        let (dfa, mut cache) = (&self.dfa, self.caches.get());
        let cache = cache.get_or_insert_with(|| dfa.create_cache());
        let steps = 1 + dfa.get_nfa().states().len() / STATES_PER_STEP;
        let mut state = dfa.start_state_forward(cache, &Input::new(text)).ok()?;
        for bytes in text.as_bytes().chunks(BYTES_PER_STEP) {
            meter.is_none_or(|meter| meter.spend(steps)).then_some(())?;
            for &byte in bytes {
                state = dfa.next_state(cache, state, byte).ok()?;
                if state.is_match() || state.is_dead() {
                    return Some(state.is_match());
                }
            }
        }
        Some(dfa.next_eoi_state(cache, state).ok()?.is_match())
    }
}
