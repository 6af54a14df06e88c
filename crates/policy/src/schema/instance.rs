//! Lets the validator read our tree in place, under a [`Meter`].

use std::borrow::Cow;

use jsonschema::JsonType;
use jsonschema::json::{self as validated, JsonNumber, NodeIdentity};
use jsonschema_value::LazyInstance;
use serde_json::{Number, Value};
use toolshed_mcp::json::{Decimal, Json, Kind, Member};

use super::hashed_value::HashedValue;
use super::validation_deadline::Meter;

/// How many members a search for one key passes in a step.
const MEMBERS_PER_STEP: usize = 16;

pub(super) struct Tree;

impl validated::Json for Tree {
    type Node<'a> = Instance<'a>;
    type PreparedKey = String;
    type StringBuffer = ();

    // A lookup walks the members, so one pass over them always beats several lookups.
    const KEYS_PER_LOOKUP: usize = 1 << 16;
    const MEMBERS_PER_PROPERTY: usize = 1 << 16;
    const ACYCLIC: bool = true;

    fn prepare_key(key: &str) -> String {
        key.to_owned()
    }

    fn with_string_node<T>((): &mut (), text: &str, f: impl FnOnce(Instance<'_>) -> T) -> T {
        f(Instance { json: &Json { raw: text, kind: Kind::String(text.into()) }, meter: None })
    }
}

#[derive(Clone, Copy)]
pub(super) struct Instance<'a> {
    pub(super) json: &'a Json<'a>,
    pub(super) meter: Option<&'a Meter<'a>>,
}

impl<'a> Instance<'a> {
    pub(super) fn metered(json: &'a Json<'a>, meter: &'a Meter<'a>) -> Self {
        Self { json, meter: Some(meter) }
    }

    /// Once time is up nothing can be looked into, so the validator soon has no more to do.
    fn open(&self) -> Option<&'a Json<'a>> {
        self.meter.is_none_or(|meter| meter.spend(1)).then_some(self.json)
    }

    /// Like `open`, for work that passes over all of the value's text.
    fn read(&self) -> Option<&'a Json<'a>> {
        self.meter.is_none_or(|meter| meter.may_read(self.json.raw)).then_some(self.json)
    }
}

impl<'a> validated::Node<'a, Tree> for Instance<'a> {
    type Object = Children<'a, Member<'a>>;
    type Array = Children<'a, Json<'a>>;
    type Number = Numeral<'a>;

    fn as_object(&self) -> Option<Self::Object> {
        Some(Children { rest: self.open()?.as_object()?, meter: self.meter })
    }

    fn as_array(&self) -> Option<Self::Array> {
        Some(Children { rest: self.open()?.as_array()?, meter: self.meter })
    }

    fn as_string(&self) -> Option<Cow<'a, str>> {
        let text = self.json.as_str()?;
        let may_match = |meter: &Meter| match meter.uninterrupted.strings {
            true => meter.may_match_uninterrupted(text),
            false => meter.may_read(text),
        };
        self.meter.is_none_or(may_match).then_some(Cow::Borrowed(text))
    }

    // Apart from `as_string`, which then serves only the keywords that match text.
    fn string_length(&self) -> Option<u64> {
        let text = self.json.as_str()?;
        self.read().map(|_| bytecount::num_chars(text.as_bytes()) as u64)
    }

    fn as_number(&self) -> Option<Numeral<'a>> {
        let text = self.json.as_number()?;
        self.read().map(|_| Numeral(text))
    }

    fn as_boolean(&self) -> Option<bool> {
        self.json.as_bool()
    }

    fn is_null(&self) -> bool {
        self.json.is_null()
    }

    fn json_type(&self) -> JsonType {
        match self.json.kind {
            Kind::Null => JsonType::Null,
            Kind::Bool(_) => JsonType::Boolean,
            Kind::Number(_) => JsonType::Number,
            Kind::String(_) => JsonType::String,
            Kind::Array(_) => JsonType::Array,
            Kind::Object(_) => JsonType::Object,
        }
    }

    fn equals_value(&self, expected: &Value) -> bool {
        // Led by `expected`, so that a large value costs no more than a small one.
        let equal = |json, expected| Self { json, meter: self.meter }.equals_value(expected);
        match (&self.json.kind, expected) {
            (Kind::Null, Value::Null) => true,
            (Kind::Bool(flag), Value::Bool(expected)) => flag == expected,
            (Kind::String(text), Value::String(expected)) => text == expected,
            (Kind::Number(_), Value::Number(_)) => {
                self.read().is_some() && validated::cmp::equal(&self.to_value(), expected)
            }
            (Kind::Array(elements), Value::Array(expected)) => {
                elements.len() == expected.len()
                    && elements.iter().zip(expected).all(|(json, expected)| equal(json, expected))
            }
            (Kind::Object(members), Value::Object(expected)) => {
                members.len() == expected.len()
                    && members.iter().all(|(key, json)| {
                        expected.get(key.as_ref()).is_some_and(|expected| equal(json, expected))
                    })
            }
            _ => false,
        }
    }

    // Asked for once for each mistake. No message quotes the value, so none gets a copy of it.
    fn lazy_value(&self) -> LazyInstance<'a> {
        self.meter.inspect(|meter| meter.note_mistake());
        LazyInstance::Ready(Cow::Owned(Value::Null))
    }

    fn to_value(&self) -> Cow<'a, Value> {
        Cow::Owned(match &self.json.kind {
            Kind::Null => Value::Null,
            Kind::Bool(value) => Value::Bool(*value),
            Kind::Number(text) => Value::Number(Numeral(text).nearest()),
            Kind::String(text) => Value::from(text.as_ref()),
            Kind::Array(_) => {
                let elements = self.as_array().into_iter().flatten();
                elements.map(|element| element.to_value().into_owned()).collect()
            }
            Kind::Object(_) => {
                let members = self.as_object().into_iter().flatten();
                members.map(|(key, value)| (key, value.to_value().into_owned())).collect()
            }
        })
    }

    fn identity(&self) -> Option<NodeIdentity> {
        Some(NodeIdentity::new(std::ptr::from_ref(self.json).addr()))
    }
}

/// An object's members or an array's elements, and the iterator over them.
#[derive(Clone)]
pub(super) struct Children<'a, T> {
    rest: &'a [T],
    meter: Option<&'a Meter<'a>>,
}

impl<'a> Iterator for Children<'a, Member<'a>> {
    type Item = (&'a str, Instance<'a>);

    fn next(&mut self) -> Option<Self::Item> {
        let (key, json) = self.rest.split_off_first()?;
        let member = (key.as_ref(), Instance { json, meter: self.meter });
        let may_match = |meter: &Meter| match meter.uninterrupted.keys {
            true => meter.may_match_uninterrupted(key),
            false => meter.may_read(key),
        };
        self.meter.is_none_or(may_match).then_some(member)
    }
}

impl<'a> Iterator for Children<'a, Json<'a>> {
    type Item = Instance<'a>;

    fn next(&mut self) -> Option<Self::Item> {
        let element = Instance { json: self.rest.split_off_first()?, meter: self.meter };
        element.open().map(|_| element)
    }
}

impl<'a> validated::Object<'a, Tree> for Children<'a, Member<'a>> {
    type Node = Instance<'a>;
    type MemberName = &'a str;
    type MembersIter = Self;

    fn len(&self) -> usize {
        self.rest.len()
    }

    fn get(&self, wanted: &String) -> Option<Instance<'a>> {
        let steps = self.rest.len() / MEMBERS_PER_STEP;
        self.meter.is_none_or(|meter| meter.spend(steps)).then_some(())?;
        let (_, json) = self.rest.iter().find(|(key, _)| key == wanted)?;
        Some(Instance { json, meter: self.meter })
    }

    fn members(&self) -> Self {
        self.clone()
    }
}

impl<'a> validated::Array<'a, Tree> for Children<'a, Json<'a>> {
    type Node = Instance<'a>;
    type ElementsIter = Self;

    fn len(&self) -> usize {
        self.rest.len()
    }

    fn elements(&self) -> Self {
        self.clone()
    }

    // Exact, and hashed with a random key, so that no chosen input makes it quadratic.
    fn is_unique(&self) -> bool {
        let (mut seen, hasher) = (ahash::AHashSet::new(), ahash::RandomState::new());
        let mut elements = self.clone().map_while(|element| element.read());
        elements.all(|json| seen.insert(HashedValue::new(json, &hasher)))
    }
}

pub(super) struct Numeral<'a>(&'a str);

impl Numeral<'_> {
    fn nearest(&self) -> Number {
        let whole = self.as_u64().map(Number::from).or_else(|| self.as_i64().map(Number::from));
        whole.or_else(|| Number::from_f64(self.as_f64()?)).unwrap_or(0.into())
    }
}

impl JsonNumber for Numeral<'_> {
    fn as_u64(&self) -> Option<u64> {
        self.0.parse().ok()
    }

    fn as_i64(&self) -> Option<i64> {
        self.0.parse().ok()
    }

    /// A number past the range of a double counts as the largest one.
    fn as_f64(&self) -> Option<f64> {
        self.0.parse().ok().map(|number: f64| number.clamp(f64::MIN, f64::MAX))
    }

    fn as_str(&self) -> Cow<'_, str> {
        Cow::Borrowed(self.0)
    }

    fn to_number(&self) -> Cow<'_, Number> {
        Cow::Owned(self.nearest())
    }

    fn is_integer(&self) -> bool {
        self.as_i64().is_some() || Decimal::parse(self.0).is_some_and(|exact| exact.is_integer())
    }
}
