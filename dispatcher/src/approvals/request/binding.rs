//! What must be unchanged for an approval to apply to a repeated call.

use serde::{Deserialize, Serialize};
use toolshed_config::settings::{Environment, Settings};
use toolshed_mcp::digest;
use toolshed_mcp::json::Json;
use toolshed_policy::caller::Caller;
use toolshed_policy::catalogue::Contract;
use toolshed_policy::inspect::Checks;
use toolshed_policy::risk::Risk;
use toolshed_registry::model::{Binding, Tool};

/// One exact call.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Call {
    /// The digest of everything that must be the same when the call is repeated.
    pub binding: String,
    pub agent: String,
    pub user: Option<String>,
    pub tool: String,
    pub risk: Risk,
    pub environment: Environment,
    pub arguments_digest: String,
}

impl Call {
    /// Grants and checks are not bound, because the repeated call must pass the current ones.
    pub(crate) fn new(caller: &Caller, tool: &Tool, settings: &Settings, arguments: &Json) -> Self {
        let (Caller { agent, user, .. }, provider) = (caller, &tool.provider);
        let Contract {
            name,
            title,
            description,
            input_schema,
            output_schema,
            annotations,
            risk,
            ..
        } = &tool.contract;
        let arguments_digest = digest::of_arguments(arguments);
        let bound = (
            (agent, user, settings.environment),
            (name, title, description, input_schema, output_schema, annotations, risk),
            (&provider.name, provider.endpoint.as_str(), &provider.headers, &tool.binding),
            provider.describe_credential(&settings.registry),
            &arguments_digest,
            list_url_parts(tool, arguments),
        );
        Self {
            binding: digest::of_value(&bound),
            agent: agent.clone(),
            user: user.clone(),
            tool: name.clone(),
            risk: *risk,
            environment: settings.environment,
            arguments_digest,
        }
    }

    /// The binding under which release 0.1.0 stored this call's request.
    pub(crate) fn compute_legacy_binding(&self, tool: &Tool, checks: &Checks) -> String {
        let provider = &tool.provider;
        digest::of_value(&(
            (&self.agent, &self.user, self.environment),
            tool.contract.digest(checks),
            (&provider.name, provider.endpoint.as_str(), &provider.headers, &tool.binding),
            &self.arguments_digest,
        ))
    }
}

/// The path and query pairs of a REST call, sorted. `1.1` and `1.10` have one digest as numbers,
/// but in a URL they name different things.
fn list_url_parts(tool: &Tool, arguments: &Json) -> Option<Vec<String>> {
    let Binding::Rest(rest) = &tool.binding else { return None };
    let target = rest.request(&tool.provider.endpoint, arguments).ok()?.path_and_query;
    let mut parts: Vec<_> = target.split(['?', '&']).map(str::to_owned).collect();
    parts.sort();
    Some(parts)
}
