//! Finds `Project` where the schema declares `project`. The schema would check only the second,
//! while a server that ignores case would act on the first.

use ahash::AHashMap;
use rustc_hash::FxHashSet;
use serde_json::Value;
use toolshed_mcp::json::{Json, Kind, differ_only_in_case, without_case};

use super::validation_deadline::Meter;

/// A schema, and the names of its properties at every place. Most arguments have no key that
/// resembles any of them, which is much quicker to learn than what applies where.
pub(super) struct Spellings {
    root: Value,
    /// Those that resemble no other.
    distinct: FxHashSet<String>,
    caseless: FxHashSet<String>,
}

impl Spellings {
    pub(super) fn new(root: Value) -> Self {
        let mut alike: AHashMap<String, Option<&str>> = AHashMap::new();
        each_property(&root, &mut |name| {
            let only = alike.entry(without_case(name).collect()).or_insert(Some(name));
            *only = only.filter(|only| *only == name);
        });
        let distinct = alike.values().flatten().map(|&name| name.to_owned()).collect();
        let caseless = alike.into_keys().collect();
        Self { root, distinct, caseless }
    }

    /// The key and the property. Finds nothing more once the meter has stopped.
    pub(super) fn misspelled<'a>(
        &'a self,
        value: &'a Json,
        meter: &Meter,
    ) -> Option<(&'a str, &'a str)> {
        let root = &self.root;
        self.has_lookalike(value, meter)
            .then(|| find_under(root, &applying(root, [root]), value, meter))?
    }

    fn has_lookalike(&self, value: &Json, meter: &Meter) -> bool {
        let within = |child: &Json| has_children(child) && self.has_lookalike(child, meter);
        let is_lookalike = |key: &str| {
            !self.distinct.contains(key)
                && meter.may_read(key)
                && self.caseless.contains(&without_case(key).collect::<String>())
        };
        match &value.kind {
            Kind::Array(elements) => elements.iter().any(within),
            Kind::Object(members) => {
                members.iter().any(|(key, value)| is_lookalike(key) || within(value))
            }
            _ => false,
        }
    }
}

fn each_property<'a>(schema: &'a Value, found: &mut impl FnMut(&'a str)) {
    let declared = schema.get("properties").and_then(Value::as_object);
    declared.into_iter().flatten().for_each(|(name, _)| found(name));
    match schema {
        Value::Array(list) => list.iter().for_each(|part| each_property(part, found)),
        Value::Object(members) => members.values().for_each(|part| each_property(part, found)),
        _ => {}
    }
}

/// `schemas` are all those that could apply to `value`.
fn find_under<'a>(
    root: &'a Value,
    schemas: &[&'a Value],
    value: &'a Json,
    meter: &Meter,
) -> Option<(&'a str, &'a str)> {
    match &value.kind {
        _ if schemas.is_empty() || !meter.spend(schemas.len()) => None,
        Kind::Array(elements) if elements.iter().any(has_children) => {
            let for_items =
                under(schemas, &["items", "prefixItems", "additionalItems", "contains"]);
            let schemas = applying(root, for_items);
            elements.iter().find_map(|element| find_under(root, &schemas, element, meter))
        }
        Kind::Object(members) => members.iter().find_map(|(key, value)| {
            meter.spend(schemas.len()).then_some(())?;
            let declared = || schemas.iter().filter_map(|s| s.get("properties")?.as_object());
            let mut exact = declared().filter_map(|names| names.get(key.as_ref())).peekable();
            if exact.peek().is_none() {
                let names = declared().flat_map(|names| names.keys());
                let mut names = names.take_while(|_| meter.may_read(key));
                if let Some(name) = names.find(|name| differ_only_in_case(name, key)) {
                    return Some((key.as_ref(), name.as_str()));
                }
            }
            if !has_children(value) {
                return None;
            }
            let others = under(schemas, &["additionalProperties", "patternProperties"]);
            let others = exact.peek().is_none().then_some(others).into_iter().flatten();
            find_under(root, &applying(root, exact.chain(others)), value, meter)
        }),
        _ => None,
    }
}

fn has_children(value: &Json) -> bool {
    matches!(value.kind, Kind::Array(_) | Kind::Object(_))
}

/// `schemas`, and all that they apply in place through `$ref` and the combining keywords.
fn applying<'a>(root: &'a Value, schemas: impl IntoIterator<Item = &'a Value>) -> Vec<&'a Value> {
    const IN_PLACE: &[&str] =
        &["allOf", "anyOf", "oneOf", "not", "if", "then", "else", "dependentSchemas"];
    let mut found: Vec<&Value> = Vec::new();
    let mut pending: Vec<&Value> = schemas.into_iter().collect();
    while let Some(schema) = pending.pop() {
        if schema.is_object() && !found.iter().any(|seen| std::ptr::eq(*seen, schema)) {
            found.push(schema);
            pending.extend(under(&[schema], IN_PLACE));
            pending.extend(referenced(root, schema));
        }
    }
    found
}

fn referenced<'a>(root: &'a Value, schema: &Value) -> Option<&'a Value> {
    let (_, fragment) = schema.get("$ref")?.as_str()?.split_once('#')?;
    let fragment = percent_encoding::percent_decode_str(fragment).decode_utf8_lossy();
    root.pointer(&fragment).or_else(|| anchored(root, &fragment))
}

fn anchored<'a>(schema: &'a Value, anchor: &str) -> Option<&'a Value> {
    let members = schema.as_object()?;
    let is_here = members.get("$anchor").is_some_and(|name| name == anchor);
    is_here.then_some(schema).or_else(|| members.values().find_map(|sub| anchored(sub, anchor)))
}

/// The subschemas that `schemas` have under any of `keywords`.
fn under<'a>(schemas: &[&'a Value], keywords: &[&str]) -> Vec<&'a Value> {
    let mut found = Vec::new();
    let members = schemas.iter().filter_map(|schema| schema.as_object()).flatten();
    for (keyword, value) in members.filter(|(keyword, _)| keywords.contains(&keyword.as_str())) {
        match (keyword.as_str(), value) {
            (_, Value::Array(list)) => found.extend(list),
            ("patternProperties" | "dependentSchemas", Value::Object(by_name)) => {
                found.extend(by_name.values());
            }
            _ => found.push(value),
        }
    }
    found
}
