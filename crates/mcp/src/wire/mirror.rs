//! Headers that repeat parts of the body, which 2026-07-28 added for routers.

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::RpcError;
use crate::headers::{Headers, is_header_name};
use crate::json::{Decimal, Json};
use crate::text::is_printable_ascii;

pub const ANNOTATION: &str = "x-mcp-header";
const WRAPPER: (&str, &str) = ("=?base64?", "?=");

/// An argument that is mirrored in an `Mcp-Param-*` header.
#[derive(Debug, PartialEq)]
pub struct ParameterHeader {
    pub header: String,
    path: Vec<String>,
}

impl ParameterHeader {
    pub fn declared_in(schema: &Value) -> Result<Vec<Self>, String> {
        let mut found = Vec::new();
        collect(schema, &mut Vec::new(), &mut found)?;
        if count_annotations(schema) > found.len() {
            return Err(format!("`{ANNOTATION}` must be reached through `properties` alone"));
        }
        Ok(found)
    }

    /// The header's value for these arguments, if it is to be sent.
    pub fn value<'a>(&self, arguments: &'a Json) -> Option<Cow<'a, str>> {
        let argument = self.argument(arguments)?;
        match argument.as_number() {
            Some(number) => Some(argument.to_parameter_text().unwrap_or(Cow::Borrowed(number))),
            None => argument.as_scalar().map(encode),
        }
    }

    pub fn verify(&self, headers: &Headers, arguments: &Json) -> Result<(), RpcError> {
        let argument = self.argument(arguments);
        verify(headers, &self.header, |sent| match (sent, argument.and_then(Json::as_number)) {
            (Some(sent), Some(number)) => Json::parse(sent).is_ok_and(|sent| {
                sent.as_number().map(Decimal::parse) == Some(Decimal::parse(number))
            }),
            _ => sent == argument.and_then(Json::as_scalar),
        })
    }

    fn argument<'j, 'a>(&self, arguments: &'j Json<'a>) -> Option<&'j Json<'a>> {
        self.path.iter().try_fold(arguments, |object, key| object.get(key))
    }
}

fn collect(
    schema: &Value,
    path: &mut Vec<String>,
    found: &mut Vec<ParameterHeader>,
) -> Result<(), String> {
    for (key, property) in schema.get("properties").and_then(Value::as_object).into_iter().flatten()
    {
        path.push(key.clone());
        if let Some(annotation) = property.get(ANNOTATION) {
            let name = annotation
                .as_str()
                .filter(|name| is_header_name(name))
                .map(str::to_ascii_lowercase);
            let header = name.map(|name| format!("mcp-param-{name}"));
            let header = header.filter(|header| found.iter().all(|other| other.header != *header));
            let header = header.filter(|_| has_mirrorable_type(property)).ok_or_else(|| {
                format!("`{ANNOTATION}` needs a unique header name on a string, integer or boolean")
            })?;
            found.push(ParameterHeader { header, path: path.clone() });
        }
        collect(property, path, found)?;
        path.pop();
    }
    Ok(())
}

fn has_mirrorable_type(property: &Value) -> bool {
    let mirrorable = |kind: &Value| matches!(kind.as_str(), Some("string" | "integer" | "boolean"));
    match property.get("type") {
        Some(Value::Array(kinds)) => kinds.iter().all(|kind| mirrorable(kind) || kind == "null"),
        kind => kind.is_some_and(mirrorable),
    }
}

fn count_annotations(schema: &Value) -> usize {
    match schema {
        Value::Array(list) => list.iter().map(count_annotations).sum(),
        Value::Object(members) => {
            let is_data = |key: &str| matches!(key, "const" | "default" | "enum" | "examples");
            let nested = members.iter().filter(|(key, _)| !is_data(key));
            let here = members.get(ANNOTATION).is_some_and(|name| !name.is_object());
            usize::from(here) + nested.map(|(_, value)| count_annotations(value)).sum::<usize>()
        }
        _ => 0,
    }
}

/// Text that a header cannot carry as it is travels in base64.
pub fn encode(text: &str) -> Cow<'_, str> {
    if is_printable_ascii(text) && text.trim() == text && unwrap(text).is_none() {
        return Cow::Borrowed(text);
    }
    Cow::Owned([WRAPPER.0, &BASE64_STANDARD.encode(text), WRAPPER.1].concat())
}

fn decode(value: &str) -> Option<Cow<'_, str>> {
    match unwrap(value) {
        Some(encoded) => {
            String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok().map(Cow::Owned)
        }
        None => value.is_ascii().then_some(Cow::Borrowed(value)),
    }
}

fn unwrap(value: &str) -> Option<&str> {
    value.strip_prefix(WRAPPER.0)?.strip_suffix(WRAPPER.1)
}

pub(super) fn verify(
    headers: &Headers,
    name: &str,
    agrees: impl FnOnce(Option<&str>) -> bool,
) -> Result<(), RpcError> {
    let agreed = match headers.single(name) {
        Ok(Some(value)) => decode(value.trim()).is_some_and(|sent| agrees(Some(&sent))),
        Ok(None) => agrees(None),
        Err(_) => false,
    };
    agreed.then_some(()).ok_or_else(|| {
        let message = format!("The {name} header is missing, malformed or differs from the body.");
        RpcError::new(400, RpcError::HEADER_MISMATCH, message)
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use toolshed_testing::{for_all, test};

    use super::*;

    #[test]
    fn any_text_survives_a_header() {
        for_all("( |é|\n|a|=\\?base64\\?|\\?=){0,5}", |text| {
            let sent = encode(&text);
            assert!(sent.is_ascii() && !sent.contains('\n'));
            assert_eq!(decode(sent.trim()).unwrap(), text);
        });
    }

    #[test]
    fn a_parameter_header_must_agree_with_the_body() {
        let schema = json!({ "properties": { "n": { "type": "integer", ANNOTATION: "N" } } });
        let declared = ParameterHeader::declared_in(&schema).unwrap();
        let cases = [
            (Some("42.0"), r#"{"n":42}"#, true),
            (Some("43"), r#"{"n":42}"#, false),
            (None, r#"{"n":42}"#, false),
            (Some("42"), "{}", false),
            (None, r#"{"n":null}"#, true),
        ];
        for (sent, arguments, agrees) in cases {
            let headers = sent.map(|value| ("mcp-param-n", value)).into_iter().collect();
            let verdict = declared[0].verify(&headers, &Json::parse(arguments).unwrap());
            assert_eq!(verdict.is_ok(), agrees, "{sent:?} {arguments}");
        }
    }

    #[test]
    fn invalid_annotations_are_refused() {
        let named = |name| json!({ "type": "string", ANNOTATION: name });
        for properties in [
            json!({ "a": named("two words") }),
            json!({ "a": named("Same"), "b": named("same") }),
            json!({ "a": { "type": "number", ANNOTATION: "A" } }),
            json!({ "a": { "items": named("A") } }),
        ] {
            assert!(ParameterHeader::declared_in(&json!({ "properties": properties })).is_err());
        }
    }
}
