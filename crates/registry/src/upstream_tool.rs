//! A tool as its provider describes it. None of this is trusted.

use std::collections::BTreeMap;

use toolshed_config::document::RawJson;
use toolshed_mcp::json::{Json, ObjectWriter, quoted};

use crate::digests::{Digests, Field};
use crate::model::{Binding, Tool};
use crate::rest::RestBinding;

/// 128 bits: short enough for a line of a file, and too long to forge.
const DIGEST_CHARS: usize = 32;

pub struct Offer {
    /// What the provider knows it by: an MCP name, or a method and a path.
    pub id: String,
    /// The provider's name for it, which need not be portable or unique.
    pub name: String,
    /// The error says why it cannot be served.
    pub terms: Result<Terms, String>,
    /// What the terms leave out.
    pub notes: Vec<String>,
}

/// Each part of a contract, as JSON text.
#[derive(Debug, Default)]
pub struct Terms(pub BTreeMap<Field, String>);

impl Offer {
    /// Reads one element of a `tools/list` result.
    pub fn from_mcp(listed: &RawJson) -> Self {
        let tool = listed.parse();
        let name = tool.as_ref().and_then(|tool| tool.get("name")?.as_str()).unwrap_or_default();
        let terms = match &tool {
            Some(tool) if !name.is_empty() => Terms::listed(tool),
            _ => Err("it has no name".into()),
        };
        Self { id: name.into(), name: name.into(), terms, notes: Vec::new() }
    }

    /// The offer that `tool` calls.
    pub fn behind<'o>(tool: &Tool, offers: &'o [Self]) -> Option<&'o Self> {
        let with_id = |id: &str| offers.iter().find(|offer| offer.id == id);
        with_id(&Self::id_behind(tool, |id| with_id(id).is_some()))
    }

    /// A fixed query may tell two operations apart, or may be the operator's own addition.
    pub fn id_behind(tool: &Tool, is_offered: impl Fn(&str) -> bool) -> String {
        let binding = match &tool.binding {
            Binding::Mcp { remote_name } => return remote_name.clone(),
            Binding::Rest(binding) => binding,
        };
        let id = operation_id(binding.method.into(), &binding.path);
        match id.split_once('?') {
            Some((without_query, _)) if !is_offered(&id) => without_query.into(),
            _ => id,
        }
    }
}

/// Slots lose their names, which are the registry's to choose.
pub fn operation_id(method: &str, path: &str) -> String {
    let literals: Vec<_> = path.split(['{', '}']).step_by(2).collect();
    format!("{} {}", method.to_ascii_uppercase(), literals.join("{}"))
}

impl Terms {
    fn listed(tool: &Json) -> Result<Self, String> {
        if tool.at("execution.taskSupport").and_then(Json::as_str) == Some("required") {
            return Err("it runs only as a task, which the gateway does not relay".into());
        }
        let given = |key| tool.get(key).filter(|value| !value.is_null()).map(Json::compact);
        Ok(Self::of([
            (Field::Title, given("title")),
            (Field::Description, given("description")),
            (Field::InputSchema, given("inputSchema")),
            (Field::OutputSchema, given("outputSchema")),
            (Field::Annotations, given("annotations")),
        ]))
    }

    pub fn pinned(tool: &Tool) -> Self {
        let contract = &tool.contract;
        let http = match &tool.binding {
            Binding::Rest(binding) => Some(binding_json(binding)),
            Binding::Mcp { .. } => None,
        };
        Self::of([
            (Field::Http, http),
            (Field::Title, contract.title.as_deref().map(quoted)),
            (Field::Description, contract.description.as_deref().map(quoted)),
            (Field::InputSchema, Some(contract.input_schema.text().to_string())),
            (Field::OutputSchema, contract.output_schema.as_ref().map(|s| s.text().to_string())),
            (Field::Annotations, contract.annotations.as_deref().map(str::to_owned)),
        ])
    }

    pub fn of(parts: impl IntoIterator<Item = (Field, Option<String>)>) -> Self {
        Self(parts.into_iter().filter_map(|(field, json)| Some((field, json?))).collect())
    }

    pub fn get(&self, field: Field) -> Option<Json<'_>> {
        Json::parse(self.0.get(&field)?).ok()
    }

    pub fn size(&self) -> usize {
        self.0.values().map(String::len).sum()
    }

    /// Key order and the spelling of numbers make no difference.
    pub fn digests(&self) -> Digests {
        let digest = |field| {
            let mut digest = toolshed_mcp::digest::of_parts([self.get(field)?.canonical()]);
            digest.truncate(DIGEST_CHARS);
            Some((field, digest))
        };
        self.0.keys().copied().filter_map(digest).collect()
    }
}

/// As a person would write it, with no key that has its default value.
pub fn binding_json(binding: &RestBinding) -> String {
    let mut http = ObjectWriter::default()
        .string("method", binding.method.into())
        .string("path", &binding.path)
        .string_if("body", binding.body.as_deref());
    if !binding.query.is_empty() {
        http = http.array("query", binding.query.iter().map(|name| quoted(name)));
    }
    http.finish()
}
