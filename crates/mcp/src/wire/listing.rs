//! A schema as each era's clients can read it.

use std::borrow::Cow;

use crate::json::{Json, ObjectWriter};
use crate::wire::Era;

/// Before 2026-07-28, each of the root's `properties` is an object, and a client refuses the whole
/// list over one `true` or `false`. Those become the objects that mean the same.
pub fn schema_for(era: Era, schema: &str) -> Cow<'_, str> {
    let rewritten = (era == Era::Legacy).then(|| without_boolean_properties(schema)).flatten();
    rewritten.map_or(Cow::Borrowed(schema), Cow::Owned)
}

fn without_boolean_properties(schema: &str) -> Option<String> {
    let root = Json::parse(schema).ok()?;
    let properties = root.get("properties")?;
    let members = properties.as_object()?;
    members.iter().find_map(|(_, property)| property.as_bool())?;
    let objects = members.iter().fold(ObjectWriter::default(), |objects, (name, property)| {
        match property.as_bool() {
            Some(true) => objects.raw(name, "{}"),
            Some(false) => objects.raw(name, r#"{"not":{}}"#),
            None => objects.raw(name, property.raw),
        }
    });
    let (before, rest) = schema.split_at_checked(properties.offset_in(schema))?;
    Some([before, &objects.finish(), rest.strip_prefix(properties.raw)?].concat())
}

#[cfg(test)]
mod tests {
    use toolshed_testing::test;

    use super::*;

    #[test]
    fn only_a_boolean_property_is_rewritten_and_only_for_legacy_clients() {
        let schema =
            r#"{"a": 1.10,"properties":{"any":true,"none":false,"b":{"items":true}},"z":0}"#;
        let legacy =
            r#"{"a": 1.10,"properties":{"any":{},"none":{"not":{}},"b":{"items":true}},"z":0}"#;
        assert_eq!(schema_for(Era::Legacy, schema), legacy);
        assert_eq!(schema_for(Era::Modern, schema), schema);
        assert!(matches!(schema_for(Era::Legacy, legacy), Cow::Borrowed(_)));
    }
}
