//! JSON as it was sent: a tree whose nodes remember their source text.
//!
//! Policy reads the tree and providers receive the source, so number text and key order survive.

mod decimal;
pub mod escapes;
mod numbers;
mod parse;
mod strings;
mod write;

use std::borrow::Cow;

pub use decimal::Decimal;
pub use escapes::mend_surrogates;
pub use parse::{Cause, MAX_DEPTH, SyntaxError};
pub use write::{ObjectWriter, push_string, quoted};

#[derive(Clone, Debug)]
pub struct Json<'a> {
    /// The slice of the source that spells this value.
    pub raw: &'a str,
    pub kind: Kind<'a>,
}

#[derive(Clone, Debug)]
pub enum Kind<'a> {
    Null,
    Bool(bool),
    Number(Cow<'a, str>),
    String(Cow<'a, str>),
    Array(Vec<Json<'a>>),
    /// In source order. No key is repeated.
    Object(Vec<Member<'a>>),
}

pub type Member<'a> = (Cow<'a, str>, Json<'a>);

pub static EMPTY_OBJECT: Json<'static> = Json { raw: "{}", kind: Kind::Object(Vec::new()) };

impl<'a> Json<'a> {
    pub fn get(&self, key: &str) -> Option<&Json<'a>> {
        let members = self.as_object()?;
        members.iter().find(|(name, _)| name == key).map(|(_, value)| value)
    }

    /// Follows a path such as `result.choices.0.verdict`.
    pub fn at(&self, path: &str) -> Option<&Json<'a>> {
        path.split('.').try_fold(self, Self::child)
    }

    /// A member by its key, or an element by its index.
    pub fn child(&self, step: &str) -> Option<&Json<'a>> {
        match &self.kind {
            Kind::Array(elements) => elements.get(step.parse::<usize>().ok()?),
            _ => self.get(step),
        }
    }

    pub fn as_object(&self) -> Option<&[Member<'a>]> {
        match &self.kind {
            Kind::Object(members) => Some(members),
            _ => None,
        }
    }

    pub fn as_array(&self) -> Option<&[Json<'a>]> {
        match &self.kind {
            Kind::Array(elements) => Some(elements),
            _ => None,
        }
    }

    pub fn as_str(&self) -> Option<&str> {
        match &self.kind {
            Kind::String(text) => Some(text),
            _ => None,
        }
    }

    pub fn as_number(&self) -> Option<&str> {
        match &self.kind {
            Kind::Number(text) => Some(text),
            _ => None,
        }
    }

    pub fn as_bool(&self) -> Option<bool> {
        match self.kind {
            Kind::Bool(value) => Some(value),
            _ => None,
        }
    }

    pub fn is_null(&self) -> bool {
        matches!(self.kind, Kind::Null)
    }

    /// The text of a string, number or boolean.
    pub fn as_scalar(&self) -> Option<&str> {
        match &self.kind {
            Kind::String(text) | Kind::Number(text) => Some(text),
            Kind::Bool(value) => Some(if *value { "true" } else { "false" }),
            _ => None,
        }
    }

    /// Whether any key or string, at any depth, satisfies `test`.
    pub fn any_text(&self, test: &impl Fn(&str) -> bool) -> bool {
        match &self.kind {
            Kind::String(text) => test(text),
            Kind::Array(elements) => elements.iter().any(|element| element.any_text(test)),
            Kind::Object(members) => {
                members.iter().any(|(key, value)| test(key) || value.any_text(test))
            }
            _ => false,
        }
    }

    /// Where this value starts in `source`, the text that it was parsed from.
    pub fn offset_in(&self, source: &str) -> usize {
        self.raw.as_ptr().addr().saturating_sub(source.as_ptr().addr())
    }
}

/// Whether two keys differ, yet a decoder that ignores case (as Go's does) takes them for one.
pub fn differ_only_in_case(left: &str, right: &str) -> bool {
    if left.is_ascii() && right.is_ascii() {
        return left.eq_ignore_ascii_case(right) && left != right;
    }
    left != right && without_case(left).eq(without_case(right))
}

pub fn without_case(key: &str) -> impl Iterator<Item = char> {
    key.chars().flat_map(char::to_uppercase).flat_map(char::to_lowercase)
}
