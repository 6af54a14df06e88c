//! Writing JSON around slices that are already JSON.

use super::{Decimal, Json, Kind};

pub fn push_string(out: &mut String, text: &str) {
    out.push('"');
    out.extend(json_escape::token::escape_str(text));
    out.push('"');
}

pub fn quoted(text: &str) -> String {
    let mut out = String::with_capacity(text.len() + 2);
    push_string(&mut out, text);
    out
}

/// Builds one object, member by member.
#[must_use]
pub struct ObjectWriter(String);

impl Default for ObjectWriter {
    fn default() -> Self {
        Self::with_capacity(0)
    }
}

impl ObjectWriter {
    /// Leaves room for `payload` bytes and a small envelope.
    pub fn with_capacity(payload: usize) -> Self {
        let mut out = String::with_capacity(payload + 256);
        out.push('{');
        Self(out)
    }

    /// Adds a member whose value is JSON text.
    pub fn raw(self, key: &str, json: &str) -> Self {
        self.member(key, |out| {
            // With room for closing braces, so that a large last value is copied only once.
            out.reserve(json.len() + 8);
            out.push_str(json);
        })
    }

    /// Adds an object, whose members `fill` writes in place.
    pub fn object(self, key: &str, fill: impl FnOnce(Self) -> Self) -> Self {
        Self(fill(self.member(key, |out| out.push('{'))).finish())
    }

    pub fn raw_if(self, key: &str, json: Option<&str>) -> Self {
        json.into_iter().fold(self, |writer, json| writer.raw(key, json))
    }

    pub fn string(self, key: &str, text: &str) -> Self {
        self.member(key, |out| push_string(out, text))
    }

    pub fn string_if(self, key: &str, text: Option<&str>) -> Self {
        text.into_iter().fold(self, |writer, text| writer.string(key, text))
    }

    /// Adds an array whose elements are JSON text.
    pub fn array(self, key: &str, elements: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.member(key, |out| {
            push_list(out, ['[', ']'], elements, |out, element| out.push_str(element.as_ref()));
        })
    }

    pub fn finish(mut self) -> String {
        self.0.push('}');
        self.0
    }

    fn member(mut self, key: &str, push_value: impl FnOnce(&mut String)) -> Self {
        if !self.0.ends_with('{') {
            self.0.push(',');
        }
        push_string(&mut self.0, key);
        self.0.push(':');
        push_value(&mut self.0);
        self
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Form {
    Compact,
    Canonical,
}

impl Json<'_> {
    /// The same value with no whitespace. Key order and number text are kept.
    pub fn compact(&self) -> String {
        self.written(Form::Compact)
    }

    /// One text for all spellings of a value: keys are sorted, and numbers are exact decimals.
    pub fn canonical(&self) -> String {
        self.written(Form::Canonical)
    }

    fn written(&self, form: Form) -> String {
        let mut out = String::with_capacity(self.raw.len());
        self.push(&mut out, form);
        out
    }

    fn push(&self, out: &mut String, form: Form) {
        match &self.kind {
            Kind::Null => out.push_str("null"),
            Kind::Bool(value) => out.push_str(if *value { "true" } else { "false" }),
            Kind::String(text) => push_string(out, text),
            Kind::Number(text) => match (form == Form::Canonical).then(|| Decimal::parse(text)) {
                Some(Some(exact)) => out.push_str(&exact.to_string()),
                _ => out.push_str(text),
            },
            Kind::Array(elements) => {
                push_list(out, ['[', ']'], elements, |out, element| element.push(out, form));
            }
            Kind::Object(members) => {
                let mut members: Vec<_> = members.iter().collect();
                if form == Form::Canonical {
                    members.sort_unstable_by_key(|(key, _)| key);
                }
                push_list(out, ['{', '}'], members, |out, (key, value)| {
                    push_string(out, key);
                    out.push(':');
                    value.push(out, form);
                });
            }
        }
    }
}

fn push_list<T>(
    out: &mut String,
    [open, close]: [char; 2],
    items: impl IntoIterator<Item = T>,
    push_item: impl Fn(&mut String, T),
) {
    out.push(open);
    for (index, item) in items.into_iter().enumerate() {
        if index > 0 {
            out.push(',');
        }
        push_item(out, item);
    }
    out.push(close);
}

#[cfg(test)]
mod tests {
    use toolshed_testing::test;

    use super::*;

    fn canonical(source: &str) -> String {
        Json::parse(source).unwrap().canonical()
    }

    #[test]
    fn canonical_form_ignores_order_and_spelling() {
        assert_eq!(canonical(r#"{"b": 1.50, "a": "\u0041"}"#), r#"{"a":"A","b":15e-1}"#);
        assert_eq!(canonical("[100, 1e2, 0.0, -7]"), "[1e2,1e2,0,-7]");
    }

    #[test]
    fn numbers_that_share_a_double_stay_apart() {
        assert_ne!(canonical("9007199254740993"), canonical("9007199254740992"));
        assert_ne!(canonical("0.1"), canonical("0.10000000000000000001"));
    }

    #[test]
    fn the_writer_escapes_text_and_keeps_raw_json() {
        let object = ObjectWriter::default().string("a\"", "\n").raw("n", "1.10").raw_if("x", None);
        let object = object.object("o", |inner| inner.array("l", ["1", "2"])).object("e", |it| it);
        assert_eq!(object.finish(), r#"{"a\"":"\n","n":1.10,"o":{"l":[1,2]},"e":{}}"#);
    }
}
