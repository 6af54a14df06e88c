//! YAML as a JSON tree. Key order and number text are kept, which serde cannot do.

use std::collections::{BTreeMap, BTreeSet};

use granit_parser::{Event, Parser, ScalarStyle};
use toolshed_mcp::json::{Json, Kind, MAX_DEPTH, Member};
use toolshed_mcp::text::excerpt;

use crate::tree::{array, node, object, string};

const MERGE_KEY: &str = "<<";
/// Aliases multiply, so what they copy in all is bounded.
const MAX_COPIED_BYTES: usize = 16 << 20;

pub(super) fn parse(text: &str) -> Result<Json<'_>, String> {
    let mut tree = Builder::default();
    for event in Parser::new_from_str(text) {
        let (event, span) = event.map_err(|error| error.to_string())?;
        tree.handle(event).map_err(|cause| format!("{cause} at line {}", span.start.line()))?;
    }
    tree.root.ok_or_else(|| "it is empty".into())
}

#[derive(Default)]
struct Builder<'a> {
    open: Vec<Collection<'a>>,
    anchors: BTreeMap<usize, Json<'a>>,
    copied_bytes: usize,
    root: Option<Json<'a>>,
}

struct Collection<'a> {
    anchor: usize,
    /// In a mapping, keys and values take turns.
    items: Vec<Json<'a>>,
}

impl<'a> Builder<'a> {
    fn handle(&mut self, event: Event<'a>) -> Result<(), String> {
        let (anchor, value) = match event {
            Event::Scalar { value, style, anchor_id, tag, .. } => {
                let is_text = !matches!(style, ScalarStyle::Plain { .. })
                    || tag.is_some_and(|tag| tag.suffix() == "str");
                let typed = if is_text { None } else { typed(&value) };
                (anchor_id, typed.map_or_else(|| string(value), node))
            }
            Event::SequenceStart { anchor_id, .. } | Event::MappingStart { anchor_id, .. } => {
                self.open.push(Collection { anchor: anchor_id, items: Vec::new() });
                return self.check_depth(0);
            }
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => {
                let Some(Collection { anchor, items }) = self.open.pop() else { return Ok(()) };
                (
                    anchor,
                    if matches!(event, Event::MappingEnd { .. }) {
                        mapping(items)?
                    } else {
                        array(items)
                    },
                )
            }
            Event::Alias { anchor_id, .. } => {
                let value =
                    self.anchors.get(&anchor_id).ok_or("an alias refers to itself")?.clone();
                self.check_depth(depth(&value))?;
                self.count_copy(&value)?;
                (0, value)
            }
            _ => return Ok(()),
        };
        if anchor != 0 {
            self.count_copy(&value)?;
            self.anchors.insert(anchor, value.clone());
        }
        match self.open.last_mut() {
            Some(parent) => parent.items.push(value),
            None if self.root.is_none() => self.root = Some(value),
            None if value.is_null() => {}
            None => return Err("a second document".into()),
        }
        Ok(())
    }

    fn check_depth(&self, below: usize) -> Result<(), String> {
        let fits = self.open.len() + below <= MAX_DEPTH;
        fits.then_some(()).ok_or_else(|| format!("nesting deeper than {MAX_DEPTH} levels"))
    }

    fn count_copy(&mut self, value: &Json) -> Result<(), String> {
        self.copied_bytes += value.compact().len();
        let fits = self.copied_bytes <= MAX_COPIED_BYTES;
        fits.then_some(()).ok_or_else(|| format!("aliases copy over {MAX_COPIED_BYTES} bytes"))
    }
}

/// An unquoted scalar that is not a string, by YAML 1.2's core schema.
fn typed(text: &str) -> Option<Kind<'static>> {
    match text {
        "" | "~" | "null" | "Null" | "NULL" => Some(Kind::Null),
        "true" | "True" | "TRUE" => Some(Kind::Bool(true)),
        "false" | "False" | "FALSE" => Some(Kind::Bool(false)),
        _ => number(text).map(|number| Kind::Number(number.into())),
    }
}

/// JSON's spelling of a number, which is YAML's too except for such as `+1`, `.5`, `1.` and `0x1f`.
fn number(text: &str) -> Option<String> {
    if let Some(hex) = text.strip_prefix("0x") {
        return Some(u128::from_str_radix(hex, 16).ok()?.to_string());
    }
    let sign = if text.starts_with('-') { "-" } else { "" };
    let digits = text.strip_prefix(['-', '+']).unwrap_or(text);
    let spelled = match (digits.strip_prefix('.'), digits.strip_suffix('.')) {
        (Some(fraction), _) => format!("{sign}0.{fraction}"),
        (_, whole) => format!("{sign}{}", whole.unwrap_or(digits)),
    };
    let is_number = Json::parse(&spelled).is_ok_and(|json| json.as_number().is_some());
    is_number.then_some(spelled)
}

fn mapping(items: Vec<Json>) -> Result<Json, String> {
    let (mut members, mut merged): (Vec<Member>, Vec<Member>) = Default::default();
    let (mut items, mut seen) = (items.into_iter(), BTreeSet::new());
    while let (Some(key), Some(value)) = (items.next(), items.next()) {
        let key = key.as_scalar().or(key.is_null().then_some("null"));
        let key = key.ok_or("a key that is not text, in the mapping that ends")?;
        if key == MERGE_KEY {
            let sources = value.as_array().unwrap_or(std::slice::from_ref(&value));
            merged.extend(sources.iter().filter_map(Json::as_object).flatten().cloned());
        } else if seen.insert(key.to_owned()) {
            members.push((key.to_owned().into(), value));
        } else {
            return Err(format!("duplicate key `{}` in the mapping that ends", excerpt(key)));
        }
    }
    members.extend(merged.into_iter().filter(|(key, _)| seen.insert(key.to_string())));
    Ok(object(members))
}

fn depth(json: &Json) -> usize {
    match &json.kind {
        Kind::Array(elements) => 1 + elements.iter().map(depth).max().unwrap_or(0),
        Kind::Object(members) => {
            1 + members.iter().map(|(_, value)| depth(value)).max().unwrap_or(0)
        }
        _ => 0,
    }
}

#[cfg(test)]
mod tests {
    use toolshed_testing::test;

    use super::*;

    #[test]
    fn values_keep_their_order_and_spelling() {
        let text = "z: [1.10, 18446744073709551617, .5, '1', !!str 2, no, ~]\n200: &a {b: 1, c: 2}\nm: {<<: *a, b: 3}";
        assert_eq!(
            parse(text).unwrap().compact(),
            r#"{"z":[1.10,18446744073709551617,0.5,"1","2","no",null],"200":{"b":1,"c":2},"m":{"b":3,"c":2}}"#
        );
    }

    #[test]
    fn ambiguous_or_exploding_documents_are_refused() {
        let doubling = (1..40).map(|n| format!("k{n}: &a{n} [*a{0}, *a{0}]\n", n - 1));
        let exploding = format!("k0: &a0 {}\n{}", "x".repeat(4096), doubling.collect::<String>());
        let cases =
            [("a: 1\na: 2", "duplicate"), ("a: 1\n---\nb: 1", "second"), (&exploding, "aliases")];
        for (text, cause) in cases {
            assert!(parse(text).unwrap_err().contains(cause), "{cause}");
        }
    }
}
