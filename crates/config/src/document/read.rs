//! Serde over a file's tree, going on past each mistake.

use std::fmt;
use std::path::Path;

use serde::de::value::{MapAccessDeserializer, MapDeserializer, SeqDeserializer};
use serde::de::{self, DeserializeOwned, Deserializer, Error as _, IntoDeserializer, Visitor};
use toolshed_mcp::json::{Json, Kind};
use toolshed_mcp::text::{nearest, shorten};

use super::Place;

/// The key that picks an enum's variant when its settings stand beside it.
const VARIANT_KEY: &str = "mode";

impl Place<'_> {
    /// Reads a `T`. Serde stops at a bad value, so each is reported, set aside, and the read repeated.
    pub fn read<T: DeserializeOwned>(&self) -> Option<T> {
        let mut set_aside = Vec::new();
        loop {
            let reader = Reader { place: self.clone(), set_aside: &set_aside, in_variant: false };
            match T::deserialize(reader) {
                Ok(value) => return Some(value),
                Err(Error::Reported(node)) if node != address(self.node) => set_aside.push(node),
                Err(_) => return None,
            }
        }
    }
}

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error("{0}")]
    Invalid(String),
    #[error("missing key `{0}`")]
    Missing(&'static str),
    #[error("already reported")]
    Reported(usize),
}

impl de::Error for Error {
    fn custom<T: fmt::Display>(message: T) -> Self {
        Self::Invalid(shorten(&message.to_string(), 300))
    }

    fn missing_field(field: &'static str) -> Self {
        Self::Missing(field)
    }

    // Serde's own message quotes the value, which could be a misplaced secret.
    fn invalid_type(_: de::Unexpected, expected: &dyn de::Expected) -> Self {
        let expected = expected.to_string();
        Self::Invalid(match expected.as_str() {
            name if name.starts_with("struct") => "expected a table of keys".into(),
            name if name.ends_with("u32") || name.ends_with("usize") => {
                "expected a whole number".into()
            }
            _ => format!("expected {expected}"),
        })
    }
}

fn address(node: &Json) -> usize {
    std::ptr::from_ref(node).addr()
}

#[derive(Clone)]
struct Reader<'a, 's> {
    place: Place<'a>,
    set_aside: &'s [usize],
    in_variant: bool,
}

impl<'a> Reader<'a, '_> {
    fn enter(&self, place: Place<'a>) -> Option<Self> {
        let kept = !self.set_aside.contains(&address(place.node));
        kept.then_some(Self { place, set_aside: self.set_aside, in_variant: false })
    }

    fn members(&self) -> impl Iterator<Item = (&'a str, Self)> {
        let entries = self.place.entries();
        entries
            .filter(|(key, _)| !(self.in_variant && *key == VARIANT_KEY))
            .filter_map(|(key, place)| Some((key, self.enter(place)?)))
    }

    /// Reports an error here, unless a place further in already has.
    fn report(&self, error: Error) -> Error {
        match error {
            Error::Reported(_) => return error,
            Error::Missing(key) if self.place.node.get(key).is_some() => {}
            _ => self.place.complain(error),
        }
        Error::Reported(address(self.place.node))
    }
}

impl<'a> Deserializer<'a> for Reader<'a, '_> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        let value = match &self.place.node.kind {
            Kind::Null => visitor.visit_unit(),
            Kind::Bool(value) => visitor.visit_bool(*value),
            Kind::String(text) => visitor.visit_borrowed_str(text),
            Kind::Number(text) => match text.parse() {
                Ok(whole) => visitor.visit_i64(whole),
                Err(_) => visitor.visit_f64(text.parse().unwrap_or(f64::NAN)),
            },
            Kind::Array(elements) => {
                let places = elements.iter().enumerate();
                let readers = places.filter_map(|(index, node)| {
                    self.enter(self.place.child(&index.to_string(), Some(node)))
                });
                visitor.visit_seq(SeqDeserializer::new(readers))
            }
            Kind::Object(_) => visitor.visit_map(MapDeserializer::new(self.members())),
        };
        value.map_err(|error| self.report(error))
    }

    fn deserialize_option<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.place.node.is_null() {
            return visitor.visit_none();
        }
        visitor.visit_some(self.clone()).map_err(|error| self.report(error))
    }

    fn deserialize_newtype_struct<V: Visitor<'a>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        let text = match (name, self.place.node.as_str()) {
            ("RawJson", _) => self.place.node.compact(),
            ("FilePath", Some(relative)) => {
                let folder = self.place.report.path.parent().unwrap_or(Path::new(""));
                folder.join(relative).to_string_lossy().into_owned()
            }
            _ => return visitor.visit_newtype_struct(self),
        };
        visitor.visit_newtype_struct(text.into_deserializer())
    }

    fn deserialize_struct<V: Visitor<'a>>(
        self,
        _name: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        if self.place.node.as_object().is_none() {
            return Err(self.report(Error::invalid_type(de::Unexpected::Unit, &visitor)));
        }
        let known = self.members().filter(|(key, member)| {
            let known = fields.contains(key);
            if !known {
                member.place.complain(match nearest(key, fields.iter().copied()) {
                    Some(valid) => format!("unknown key; the nearest valid one is `{valid}`"),
                    None => "unknown key; none belongs here".to_owned(),
                });
            }
            known
        });
        // Collected first, so that every unknown key is reported even if a value is then refused.
        let known: Vec<_> = known.collect();
        let value = visitor.visit_map(MapDeserializer::new(known.into_iter()));
        value.map_err(|error| self.report(error))
    }

    fn deserialize_enum<V: Visitor<'a>>(
        self,
        _name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        let node = self.place.node;
        let choices = || variants.join(", ");
        let value = match (node.as_str(), node.get(VARIANT_KEY).and_then(Json::as_str)) {
            (Some(variant), _) => visitor.visit_enum(variant.into_deserializer()),
            (_, Some(variant)) if variants.contains(&variant) => {
                let settings = Self { in_variant: true, ..self.clone() };
                let tagged = MapDeserializer::new(std::iter::once((variant, settings)));
                visitor.visit_enum(MapAccessDeserializer::new(tagged))
            }
            _ if node.as_object().is_some() => {
                self.place.at(VARIANT_KEY).complain(format_args!("must be one of {}", choices()));
                Err(Error::Reported(address(node)))
            }
            _ => Err(Error::custom(format_args!("expected one of {}", choices()))),
        };
        value.map_err(|error| self.report(error))
    }

    fn deserialize_ignored_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_unit()
    }

    serde::forward_to_deserialize_any! {
        <W: Visitor<'a>>
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf unit unit_struct
        seq tuple tuple_struct map identifier
    }
}

impl<'a> IntoDeserializer<'a, Error> for Reader<'a, '_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}
