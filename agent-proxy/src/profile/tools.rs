//! Lowering a profile's server and its tools to the registry's model.

use std::sync::Arc;

use toolshed_config::document::RawJson;
use toolshed_mcp::json::Json;
use toolshed_policy::catalogue::Contract;
use toolshed_policy::grants::Grant;
use toolshed_policy::narrowing::Narrowing;
use toolshed_policy::risk::Risk;
use toolshed_policy::schema::Schema;
use toolshed_registry::model::{Provenance, Provider, Registry, Tool};

use super::{Binding, Profile, Server};

/// All that an MCP client sends: calls, resuming a stream, and ending a session.
const MCP_METHODS: [&str; 3] = ["POST", "GET", "DELETE"];

impl Profile {
    pub fn provider(&self, server: &Server) -> Provider {
        let methods = MCP_METHODS.into_iter().filter(|method| self.admit(server, method).is_ok());
        let provenance = Provenance { binding: server.binding.clone(), methods: methods.collect() };
        Provider::of_profile(&server.name, server.url.clone(), provenance)
    }
}

impl Server {
    /// Pins what the server has listed, under its own names, granting `agent` what the profile allows.
    pub fn pin(&self, provider: &Arc<Provider>, listed: &[RawJson], agent: &str) -> Registry {
        let mut registry = Registry::default();
        registry.providers.insert(provider.name.clone(), provider.clone());
        for mut contract in listed.iter().filter_map(|tool| contract(&tool.parse()?, provider)) {
            let grant = Grant { agents: vec![agent.to_owned()], ..Grant::default() };
            contract.grants.extend(self.tools.verdict(&contract.name).allowed.then_some(grant));
            let name = contract.name.clone();
            registry.tools.entry(name).or_insert(Tool::of_profile(contract, provider.clone()));
        }
        registry
    }
}

fn contract(tool: &Json, provider: &Provider) -> Option<Contract> {
    let text = |key| tool.get(key)?.as_str().map(str::to_owned);
    let object = |key| tool.get(key).filter(|value| value.as_object().is_some()).map(RawJson::from);
    let only_reads = tool.at("annotations.readOnlyHint").and_then(Json::as_bool) == Some(true);
    let input = object("inputSchema").unwrap_or_else(|| RawJson::known(r#"{"type":"object"}"#));
    Some(Contract {
        name: text("name")?,
        title: text("title"),
        description: text("description"),
        input_schema: Schema::unchecked(input),
        output_schema: object("outputSchema").map(Schema::unchecked),
        annotations: object("annotations"),
        risk: if only_reads { Risk::Read } else { Risk::Write },
        tags: Vec::new(),
        grants: Vec::new(),
        needs_approval: false,
        // The token says whose login the call is made with.
        needs_caller_token: true,
        allows_marker: only_reads,
        origin: Some(provider.get_origin(&text("name")?)),
        digest: Default::default(),
    })
}

impl Profile {
    pub fn narrowing(&self, server: &Server) -> Narrowing {
        let binding = self.binding_of(server);
        Narrowing {
            server: server.destination.clone(),
            is_personal: binding.is_some_and(Binding::is_personal),
            rules: binding.map(|binding| binding.rules.clone()),
            tools: server.tools.clone(),
        }
    }
}
