//! The tools that the filter answers by itself. They reveal only what the caller is granted.

use std::borrow::Cow;

use toolshed_config::document::RawJson;
use toolshed_mcp::json::{EMPTY_OBJECT, Json, ObjectWriter};
use toolshed_mcp::wire::Era;

use super::contract::check_arguments;
use super::{Catalogue, Contract};
use crate::caller::Caller;
use crate::refusal::{Reason, Refusal};
use crate::schema::{Clock, Schema};

const DEFAULT_LIMIT: usize = 10;
const MAX_LIMIT: usize = 50;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::EnumString, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Builtin {
    SearchTools,
    GetToolSchema,
    CallTool,
}

impl Builtin {
    pub(super) const DISCOVERY: &[Self] = &[Self::SearchTools, Self::GetToolSchema];
    pub(super) const COMPACT_LISTING: &[Self] =
        &[Self::SearchTools, Self::GetToolSchema, Self::CallTool];

    pub fn named(name: &str) -> Option<Self> {
        name.parse().ok()
    }

    pub(super) fn listing(self) -> String {
        let read_only = (self != Self::CallTool).then_some(r#"{"readOnlyHint":true}"#);
        ObjectWriter::default()
            .string("name", self.into())
            .string("description", self.description())
            .raw("inputSchema", self.input_schema())
            .raw_if("annotations", read_only)
            .finish()
    }

    fn description(self) -> &'static str {
        match self {
            Self::SearchTools => "Find the tools that you may use for a task, best match first.",
            Self::GetToolSchema => "Get one tool's description and the schema of its arguments.",
            Self::CallTool => "Call a tool found with search_tools. Read its schema first.",
        }
    }

    fn input_schema(self) -> &'static str {
        match self {
            Self::SearchTools => concat!(
                r#"{"type":"object","properties":{"#,
                r#""query":{"type":"string","maxLength":2000,"description":"What you want to do."},"#,
                r#""limit":{"type":"integer","minimum":1,"description":"Default 10, at most 50."},"#,
                r#""tags":{"type":"array","items":{"type":"string"},"maxItems":20,"#,
                r#""description":"Only tools that have all of these tags."}},"#,
                r#""required":["query"],"additionalProperties":false}"#,
            ),
            Self::GetToolSchema => concat!(
                r#"{"type":"object","properties":{"name":{"type":"string"}},"#,
                r#""required":["name"],"additionalProperties":false}"#,
            ),
            Self::CallTool => concat!(
                r#"{"type":"object","properties":{"name":{"type":"string"},"#,
                r#""arguments":{"type":"object"}},"required":["name"],"additionalProperties":false}"#,
            ),
        }
    }
}

pub(super) struct Schemas {
    search_tools: Schema,
    get_tool_schema: Schema,
    call_tool: Schema,
}

impl Default for Schemas {
    fn default() -> Self {
        let of = |builtin: Builtin| Schema::unchecked(RawJson::known(builtin.input_schema()));
        Self {
            search_tools: of(Builtin::SearchTools),
            get_tool_schema: of(Builtin::GetToolSchema),
            call_tool: of(Builtin::CallTool),
        }
    }
}

impl Catalogue {
    /// The structured result of `search_tools`. An empty query lists the tools in order of name.
    pub fn search_tools(
        &self,
        caller: &Caller,
        arguments: &Json,
        clock: Clock,
    ) -> Result<String, Refusal> {
        check_arguments(&self.builtin_schemas.search_tools, arguments, clock)?;
        let query = arguments.get("query").and_then(Json::as_str).unwrap_or_default();
        let limit = arguments.get("limit").and_then(|limit| limit.as_number()?.parse::<f64>().ok());
        let limit = limit.map_or(DEFAULT_LIMIT, |limit| limit as usize).min(MAX_LIMIT);
        let mut candidates = self.visible_to(caller);
        if let Some(tags) = arguments.get("tags").and_then(Json::as_array) {
            let has = |tool: &Contract, tag: &Json| {
                tool.tags.iter().any(|own| Some(&**own) == tag.as_str())
            };
            let has_all = |tool: &Contract| tags.iter().all(|tag| has(tool, tag));
            Cow::to_mut(&mut candidates)
                .retain(|&number| self.numbered(number).is_some_and(has_all));
        }
        let ranked = match query.trim() {
            "" => candidates.iter().copied().take(limit).collect(),
            query => self.index.search(query, &candidates, limit),
        };
        let tools = ranked.into_iter().filter_map(|number| self.numbered(number)).map(|tool| {
            ObjectWriter::default()
                .string("name", &tool.name)
                .string("description", tool.description.as_deref().unwrap_or_default())
                .finish()
        });
        Ok(ObjectWriter::default().array("tools", tools).finish())
    }

    /// The structured result of `get_tool_schema`.
    pub fn get_tool_schema(
        &self,
        caller: &Caller,
        era: Era,
        arguments: &Json,
        clock: Clock,
    ) -> Result<String, Refusal> {
        check_arguments(&self.builtin_schemas.get_tool_schema, arguments, clock)?;
        let name = arguments.get("name").and_then(Json::as_str).unwrap_or_default();
        let granted = self.tool(name).filter(|tool| tool.is_granted_to(caller));
        let listing = granted.map(|tool| tool.listing(era));
        listing.or_else(|| Builtin::named(name).map(Builtin::listing)).ok_or_else(|| {
            Reason::InvalidArguments.because("There is no such tool. Find one with search_tools.")
        })
    }

    /// The name and arguments of the call that `call_tool` stands for.
    pub fn unwrap_call<'a>(
        &self,
        arguments: &'a Json<'a>,
        clock: Clock,
    ) -> Result<(&'a str, &'a Json<'a>), Refusal> {
        check_arguments(&self.builtin_schemas.call_tool, arguments, clock)?;
        let name = arguments.get("name").and_then(Json::as_str).unwrap_or_default();
        Ok((name, arguments.get("arguments").unwrap_or(&EMPTY_OBJECT)))
    }
}
