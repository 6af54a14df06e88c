//! A tool: its pinned contract, which the filter sees, and its route, which only the dispatcher does.

use std::num::NonZeroU32;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use toolshed_config::document::{Place, RawJson};
use toolshed_config::settings::Rate;
use toolshed_mcp::json::Json;
use toolshed_mcp::text::unknown;
use toolshed_mcp::wire::mirror;
use toolshed_policy::catalogue::{Builtin, Contract};
use toolshed_policy::grants::Grant;
use toolshed_policy::risk::Risk;
use toolshed_policy::schema::Schema;
use toolshed_redact::FieldRules;

use super::{Declared, Provider, Transport};
use crate::digests::Digests;
use crate::rest::RestBinding;

const DEFAULT_OUTPUT_BYTES: usize = 1 << 20;
const MAX_OUTPUT_BYTES: usize = 16 << 20;

pub struct Tool {
    pub contract: Contract,
    pub provider: Arc<Provider>,
    pub binding: Binding,
    pub rate_limit: Option<Rate>,
    pub budget: Option<Rate>,
    pub max_concurrency: Option<NonZeroU32>,
    pub max_output_bytes: usize,
    pub redact: FieldRules,
    /// Whether any argument may travel in an `Mcp-Param-*` header.
    pub mirrors_parameters: bool,
    pub provider_digests: Option<Digests>,
}

#[derive(Debug, Serialize)]
pub enum Binding {
    Mcp { remote_name: String },
    Rest(RestBinding),
}

// Required keys are optional here, so that one missing key hides no other mistake.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ToolEntry {
    /// The name of the provider that runs the tool. It may be declared in any file of the registry.
    #[schemars(required)]
    provider: Option<String>,
    /// The tool's name on an MCP provider. The default is its name in the registry.
    remote_name: Option<String>,
    /// The HTTP request that a call becomes. It is required if the provider's transport is `http`.
    http: Option<RestBinding>,
    /// The display name that agents see.
    title: Option<String>,
    /// The description that agents see.
    description: Option<String>,
    /// The JSON Schema that the arguments must match. It must have `"type": "object"`.
    #[schemars(required)]
    input_schema: Option<RawJson>,
    /// The JSON Schema that the structured result must match. A result that does not match is
    /// withheld.
    output_schema: Option<RawJson>,
    /// The MCP tool annotations, which are listed unchanged.
    annotations: Option<RawJson>,
    /// What a call can do. A `write` or `destructive` call is recorded in the audit log before it
    /// is sent.
    #[schemars(required)]
    risk: Option<Risk>,
    /// Keywords by which `search_tools` finds and filters the tool.
    #[serde(default)]
    tags: Vec<String>,
    /// Agents that may call the tool with any valid arguments.
    #[serde(default)]
    agents: Vec<String>,
    /// Grants to agents, groups and scopes, which may have argument rules.
    #[serde(default)]
    grants: Vec<Grant>,
    /// Whether a person must approve each call. The default is `true` if `risk` is `destructive`,
    /// and otherwise `false`.
    approval: Option<bool>,
    /// The budget for each agent's calls to this tool.
    rate_limit: Option<Rate>,
    /// The budget for all agents' calls to this tool.
    budget: Option<Rate>,
    /// The maximum number of calls in flight to this tool, in each replica. The default is no
    /// limit.
    max_concurrency: Option<NonZeroU32>,
    /// The maximum size of the provider's reply, up to 16 MiB. It applies to the decoded bytes as
    /// they arrive. The default is 1048576.
    max_output_bytes: Option<usize>,
    /// Field names to add to redaction, or to exempt from it, in this tool's results.
    #[serde(default)]
    redact: FieldRules,
    /// Allows `[REDACTED:toolshed]` in the arguments of a tool whose risk is not `read`. Such a
    /// call is otherwise refused, because it could overwrite real data with the marker.
    #[serde(default)]
    allow_redaction_marker: bool,
    /// Digests of the contract as the provider offered it, which distinguish drift from your own
    /// edits. `toolshed registry import` and `toolshed registry acknowledge` write them.
    provider_digests: Option<Digests>,
}

impl Tool {
    pub(super) fn read(
        name: &str,
        place: &Place,
        providers: &Declared<Arc<Provider>>,
    ) -> Option<Self> {
        super::check_name(name, place);
        place.complain_if(Builtin::named(name).is_some(), "the name is taken by a built-in tool");
        let mut entry: ToolEntry = place.read()?;
        entry.check(place);
        let provider = entry.provider(place, providers);
        let binding = provider.and_then(|provider| entry.binding(name, place, provider));
        let contract = entry.contract(name, place, provider, binding.as_ref());
        Some(Self {
            mirrors_parameters: contract.as_ref()?.input_schema.text().contains(mirror::ANNOTATION),
            contract: contract?,
            provider: provider?.clone(),
            binding: binding?,
            rate_limit: entry.rate_limit,
            budget: entry.budget,
            max_concurrency: entry.max_concurrency,
            max_output_bytes: entry.max_output_bytes.unwrap_or(DEFAULT_OUTPUT_BYTES),
            redact: entry.redact,
            provider_digests: entry.provider_digests,
        })
    }

    pub fn of_profile(contract: Contract, provider: Arc<Provider>) -> Self {
        Self {
            mirrors_parameters: contract.input_schema.text().contains(mirror::ANNOTATION),
            binding: Binding::Mcp { remote_name: contract.name.clone() },
            contract,
            provider,
            rate_limit: None,
            budget: None,
            max_concurrency: None,
            max_output_bytes: MAX_OUTPUT_BYTES,
            redact: FieldRules::default(),
            provider_digests: None,
        }
    }
}

impl ToolEntry {
    fn check(&self, place: &Place) {
        let input = self.input_schema.as_ref().and_then(RawJson::parse);
        let properties = input.as_ref().and_then(|schema| schema.get("properties"));
        place.at("input_schema").complain_if(
            input
                .as_ref()
                .is_some_and(|root| root.get("type").and_then(Json::as_str) != Some("object")),
            "must have `\"type\": \"object\"`",
        );
        for (key, value) in
            [("annotations", &self.annotations), ("output_schema", &self.output_schema)]
        {
            let is_other = value.as_ref().is_some_and(|json| !json.starts_with('{'));
            place.at(key).complain_if(is_other, "must be an object");
        }
        for (index, grant) in self.grants.iter().enumerate() {
            grant.check(&place.at(&format!("grants.{index}")), properties);
        }
        if let Some(http) = &self.http {
            http.check(&place.at("http"), properties);
        }
        place.at("max_output_bytes").complain_if(
            self.max_output_bytes.is_some_and(|bytes| !(1..=MAX_OUTPUT_BYTES).contains(&bytes)),
            format_args!("must be from 1 to {MAX_OUTPUT_BYTES}"),
        );
    }

    fn provider<'p>(
        &self,
        place: &Place,
        providers: &'p Declared<Arc<Provider>>,
    ) -> Option<&'p Arc<Provider>> {
        let name = place.require("provider", self.provider.as_ref())?;
        let declared =
            providers.get(name).ok_or_else(|| unknown("provider", name, providers.keys()));
        place.at("provider").accept(declared)?.as_ref()
    }

    fn binding(&mut self, name: &str, place: &Place, provider: &Provider) -> Option<Binding> {
        match provider.transport {
            Transport::Mcp => {
                place.at("http").complain_if(self.http.is_some(), "is only for an `http` provider");
                let remote_name = self.remote_name.take().unwrap_or_else(|| name.to_owned());
                Some(Binding::Mcp { remote_name })
            }
            Transport::Http => {
                let named = self.remote_name.is_some();
                place.at("remote_name").complain_if(named, "is only for an `mcp` provider");
                place.require("http", self.http.take()).map(Binding::Rest)
            }
        }
    }

    fn contract(
        &mut self,
        name: &str,
        place: &Place,
        provider: Option<&Arc<Provider>>,
        binding: Option<&Binding>,
    ) -> Option<Contract> {
        let compile = |key, text| place.at(key).accept(Schema::checked(text));
        let input = place.require("input_schema", self.input_schema.take());
        let input_schema = input.and_then(|text| compile("input_schema", text));
        let output_schema =
            self.output_schema.take().and_then(|text| compile("output_schema", text));
        let risk = place.require("risk", self.risk)?;
        let agents = std::mem::take(&mut self.agents);
        let plain = (!agents.is_empty()).then(|| Grant { agents, ..Grant::default() });
        Some(Contract {
            name: name.to_owned(),
            title: self.title.take(),
            description: self.description.take(),
            input_schema: input_schema?,
            output_schema,
            annotations: self.annotations.take(),
            risk,
            tags: std::mem::take(&mut self.tags),
            grants: plain.into_iter().chain(self.grants.drain(..)).collect(),
            needs_approval: self.approval.unwrap_or(risk == Risk::Destructive),
            needs_caller_token: provider?.exchanges_tokens(),
            allows_marker: risk == Risk::Read || self.allow_redaction_marker,
            origin: match binding? {
                Binding::Mcp { remote_name } => Some(provider?.get_origin(remote_name)),
                Binding::Rest(_) => None,
            },
            digest: Default::default(),
        })
    }
}
