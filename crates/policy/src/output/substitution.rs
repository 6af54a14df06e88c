//! Replacements for a secret where the output schema does not allow the marker.

use ahash::AHashSet;
use toolshed_mcp::json::{Json, Kind, quoted};
use toolshed_redact::{MARKER, Redactor};

use crate::schema::Schema;

/// From the most evident to the one that the most schemas allow.
#[derive(Clone, Copy)]
enum Replacement {
    Marker,
    /// As many as the secret had characters, for `maxLength`.
    Asterisks,
    /// `Aa0-0` for `Zq7-4`, for `pattern` and `format`.
    CharacterClasses,
}

/// `value` redacted with each kind of replacement in turn. A value that `schema` lists under `enum`
/// or `const` is kept, since every agent can read it there.
pub(super) fn redact_without_marker(
    redactor: Redactor,
    schema: &Schema,
    value: &Json,
) -> impl Iterator<Item = String> {
    let mut constants = AHashSet::new();
    if let Some(schema) = schema.text().parse() {
        collect_constants(&schema, false, &mut constants);
    }
    let replacements = [Replacement::Marker, Replacement::Asterisks, Replacement::CharacterClasses];
    replacements.into_iter().filter_map(move |replacement| {
        redactor.json_with(value, &|scalar, redacted| match scalar.as_scalar() {
            Some(text) if constants.contains(text) && !redactor.secrets.occur_in(text) => {
                scalar.raw.to_owned()
            }
            _ => replacement.apply(scalar, redacted),
        })
    })
}

fn collect_constants(json: &Json, is_constant: bool, constants: &mut AHashSet<String>) {
    match &json.kind {
        Kind::Array(elements) => {
            elements.iter().for_each(|element| collect_constants(element, is_constant, constants));
        }
        Kind::Object(members) => members.iter().for_each(|(key, value)| {
            collect_constants(value, matches!(key.as_ref(), "enum" | "const"), constants);
        }),
        _ => constants.extend(json.as_scalar().filter(|_| is_constant).map(str::to_owned)),
    }
}

impl Replacement {
    /// The JSON text for `scalar`, which the marker would turn into `redacted`.
    fn apply(self, scalar: &Json, redacted: &str) -> String {
        let is_whole = redacted == quoted(MARKER);
        match (self, &scalar.kind) {
            (Self::Asterisks, Kind::Number(_)) => "0".to_owned(),
            (Self::CharacterClasses, Kind::Number(digits)) => format!("{:0<1$}", 1, digits.len()),
            (Self::Asterisks, Kind::String(text)) if is_whole => {
                quoted(&"*".repeat(text.chars().count()))
            }
            (Self::CharacterClasses, Kind::String(text)) if is_whole => {
                quoted(&text.chars().map(get_character_class).collect::<String>())
            }
            (Self::Marker, _) => redacted.to_owned(),
            _ => redacted.replace(MARKER, "****"),
        }
    }
}

fn get_character_class(character: char) -> char {
    match character {
        '0'..='9' => '0',
        'A'..='Z' => 'A',
        '-' | '_' | '.' | '@' | ':' => character,
        _ => 'a',
    }
}
