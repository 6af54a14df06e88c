//! Finding credentials in the gateway's own configuration, where they must be named by a variable.
//!
//! The Wasm filter links this module, and should not link the rest of the redactor.

use super::shapes;
use crate::names::{FieldRules, NameKind};
use crate::values::is_reference;
use crate::words::Randomness;

/// Whether a URL or a path seems to hold a credential.
pub fn holds_credential(url: &str) -> bool {
    let rules = FieldRules::default();
    let mut parameters = url.split(['?', '&', ';', '#']).filter_map(|pair| pair.split_once('='));
    has_token(url)
        || parameters
            .any(|(name, value)| is_credential(rules.classify_query_parameter(name), value))
}

pub fn header_holds_credential(name: &str, value: &str) -> bool {
    is_credential(FieldRules::default().classify_name(name), value)
        || value.starts_with("Bearer ")
        || holds_credential(value)
}

/// A wrong guess costs an operator little, so the name nearly decides alone.
fn is_credential(name: Option<NameKind>, value: &str) -> bool {
    let is_random = Randomness::measure(value).is_high();
    match name {
        None => false,
        Some(NameKind::Weak) => is_random && value.len() >= 16,
        Some(_) => is_random || !(matches!(value, "" | "true" | "false") || is_reference(value)),
    }
}

fn has_token(text: &str) -> bool {
    let mut candidates = (0..text.len()).filter_map(|at| shapes::match_short_prefix(text, at));
    shapes::may_occur_in(text) || candidates.any(|token| shapes::is_token(text, token))
}
