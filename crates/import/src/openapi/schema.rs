//! OpenAPI's schemas as JSON Schema 2020-12 for a request, with each `$ref` moved into `$defs`.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use toolshed_mcp::json::{Json, Kind, Member};
use toolshed_registry::model::portable;

use super::Document;
use crate::tree::{array, is_set, list, members, node, object, set, string};

/// A larger schema would crowd everything else out of a model's context.
const MAX_SCHEMA_BYTES: usize = 256 << 10;

pub(super) struct Converter<'d> {
    document: &'d Document<'d>,
    /// The name under `$defs` of each `$ref` met so far.
    names: BTreeMap<&'d str, String>,
    taken: BTreeSet<String>,
    unconverted: VecDeque<(String, &'d Json<'d>)>,
}

impl<'d> Converter<'d> {
    pub(super) fn new(document: &'d Document<'d>) -> Self {
        Self {
            document,
            names: BTreeMap::new(),
            taken: BTreeSet::new(),
            unconverted: VecDeque::new(),
        }
    }

    /// The text of `root`, with every schema that it refers to.
    pub(super) fn finish(mut self, mut root: Vec<Member<'d>>) -> Result<String, String> {
        let (mut definitions, mut bytes) = (Vec::new(), object(root.clone()).compact().len());
        while bytes <= MAX_SCHEMA_BYTES {
            let Some((name, schema)) = self.unconverted.pop_front() else {
                root.extend(
                    (!definitions.is_empty()).then(|| ("$defs".into(), object(definitions))),
                );
                return Ok(object(root).compact());
            };
            let schema = self.convert(schema)?;
            bytes += schema.compact().len();
            definitions.push((name, schema));
        }
        Err(format!("its input schema is over {MAX_SCHEMA_BYTES} bytes"))
    }

    pub(super) fn convert(&mut self, schema: &'d Json<'d>) -> Result<Json<'d>, String> {
        let Some(keywords) = schema.as_object() else { return Ok(schema.clone()) };
        let mut converted = Vec::new();
        for (keyword, value) in keywords {
            converted.extend(
                self.keyword(schema, keyword, value)?.map(|(key, value)| (key.into(), value)),
            );
        }
        Ok(if is_set(schema, "nullable") { or_null(converted) } else { object(converted) })
    }

    fn keyword(
        &mut self,
        schema: &'d Json<'d>,
        keyword: &'d str,
        value: &'d Json<'d>,
    ) -> Result<Option<(&'d str, Json<'d>)>, String> {
        let converted = match (keyword, &value.kind) {
            ("$ref", Kind::String(reference)) => {
                self.document.follow(schema)?;
                string(format!("#/$defs/{}", self.define(reference)?))
            }
            (
                "items"
                | "additionalProperties"
                | "not"
                | "if"
                | "then"
                | "else"
                | "contains"
                | "propertyNames"
                | "unevaluatedItems"
                | "unevaluatedProperties"
                | "contentSchema",
                _,
            ) => self.convert(value)?,
            ("allOf" | "anyOf" | "oneOf" | "prefixItems", Kind::Array(schemas)) => {
                array(schemas.iter().map(|each| self.convert(each)).collect::<Result<Vec<_>, _>>()?)
            }
            ("properties" | "patternProperties" | "dependentSchemas", Kind::Object(schemas)) => {
                let mut writable = Vec::new();
                for (name, each) in schemas {
                    if !self.is_read_only(each) {
                        writable.push((&**name, self.convert(each)?));
                    }
                }
                object(writable)
            }
            ("required", Kind::Array(names)) => {
                let read_only = members(schema, "properties")
                    .iter()
                    .filter(|(_, each)| self.is_read_only(each));
                let read_only: BTreeSet<_> = read_only.map(|(name, _)| Some(&**name)).collect();
                array(names.iter().filter(|name| !read_only.contains(&name.as_str())).cloned())
            }
            // In 3.0 the bound is in `minimum`, and `exclusiveMinimum` is a switch.
            ("minimum", _) if is_set(schema, "exclusiveMinimum") => {
                return Ok(Some(("exclusiveMinimum", value.clone())));
            }
            ("maximum", _) if is_set(schema, "exclusiveMaximum") => {
                return Ok(Some(("exclusiveMaximum", value.clone())));
            }
            ("exclusiveMinimum" | "exclusiveMaximum", Kind::Bool(_)) => return Ok(None),
            ("example", _) if schema.get("examples").is_none() => {
                return Ok(Some(("examples", array([value.clone()]))));
            }
            (
                "$anchor" | "$defs" | "$id" | "$schema" | "definitions" | "discriminator"
                | "example" | "externalDocs" | "nullable" | "xml",
                _,
            )
            | ("examples", Kind::Object(_)) => return Ok(None),
            _ if keyword.starts_with("x-") => return Ok(None),
            _ => value.clone(),
        };
        Ok(Some((keyword, converted)))
    }

    fn define(&mut self, reference: &'d str) -> Result<String, String> {
        if let Some(name) = self.names.get(reference) {
            return Ok(name.clone());
        }
        let mut name = portable(reference.rsplit('/').next().unwrap_or_default());
        while !self.taken.insert(name.clone()) {
            name = format!("{name}_{}", self.names.len());
        }
        self.names.insert(reference, name.clone());
        self.unconverted.push_back((name.clone(), self.document.target(reference)?));
        Ok(name)
    }

    /// Such a property belongs to responses alone.
    fn is_read_only(&self, schema: &'d Json<'d>) -> bool {
        is_set(schema, "readOnly")
            || self.document.follow(schema).is_ok_and(|to| is_set(to, "readOnly"))
    }
}

fn or_null(mut keywords: Vec<Member>) -> Json {
    let schema = object(keywords.clone());
    let is_composed =
        ["$ref", "allOf", "anyOf", "oneOf"].iter().any(|key| schema.get(key).is_some());
    let Some(kind) = schema.get("type").filter(|kind| !is_composed && kind.as_str().is_some())
    else {
        return object([("anyOf", array([schema, object([("type", string("null"))])]))]);
    };
    set(&mut keywords, "type", array([kind.clone(), string("null")]));
    let choices = list(&schema, "enum");
    if !choices.is_empty() && !choices.iter().any(Json::is_null) {
        set(&mut keywords, "enum", array(choices.iter().cloned().chain([node(Kind::Null)])));
    }
    object(keywords)
}
