//! Laying JSON out for a reviewer.

use toolshed_mcp::json::{Json, Kind, quoted};
use toolshed_mcp::text::visible;

const LINE_WIDTH: usize = 100;
/// Sections and their entries, which people add keys to, get a line for each key.
const ENTRY_INDENT: usize = 4;

/// Small values stay on one line. Hidden characters become escapes, which a reviewer can see.
pub(super) fn pretty(json: &Json, indent: &str) -> String {
    let inner = format!("{indent}  ");
    let (items, [open, pad, close]): (Vec<_>, _) = match &json.kind {
        Kind::Array(elements) => {
            (elements.iter().map(|element| pretty(element, &inner)).collect(), ["[", "", "]"])
        }
        Kind::Object(members) if !members.is_empty() => (
            members.iter().map(|(key, value)| member(key, value, &inner)).collect(),
            ["{", " ", "}"],
        ),
        _ => return visible(&json.compact()),
    };
    let line = format!("{open}{pad}{}{pad}{close}", items.join(", "));
    let is_small = indent.len() + line.len() <= LINE_WIDTH && !line.contains('\n');
    if is_small && (indent.len() > ENTRY_INDENT || json.as_array().is_some()) {
        return line;
    }
    format!("{open}\n{inner}{}\n{indent}{close}", items.join(&format!(",\n{inner}")))
}

pub(super) fn member(key: &str, value: &Json, indent: &str) -> String {
    format!("{}: {}", visible(&quoted(key)), pretty(value, indent))
}
