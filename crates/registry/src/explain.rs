//! The decision on a call, in an operator's words. The decision itself is the filter's own.

use toolshed_mcp::digest;
use toolshed_mcp::json::Json;
use toolshed_mcp::text::nearest;
use toolshed_policy::caller::Caller;
use toolshed_policy::catalogue::Contract;
use toolshed_policy::grants::{Decision, decide};
use toolshed_policy::inspect::Checks;
use toolshed_policy::refusal::{Reason, Refusal};
use toolshed_policy::schema::Clock;

use crate::model::Registry;

pub struct Explanation {
    pub allowed: bool,
    /// The verdict, and then what lies behind it.
    pub lines: Vec<String>,
}

pub fn explain(
    registry: &Registry,
    checks: &Checks,
    caller: &Caller,
    tool: &str,
    arguments: Option<&Json>,
    clock: Clock,
) -> Explanation {
    let Some(contract) = registry.tools.get(tool).map(|tool| &tool.contract) else {
        let hint = nearest(tool, registry.tools.keys().map(String::as_str));
        let hint = hint.map(|name| format!(" The nearest is `{name}`.")).unwrap_or_default();
        let refusal = Reason::UnknownTool.because(format!("The registry has no such tool.{hint}"));
        return Explanation { allowed: false, lines: vec![denied(&refusal)] };
    };
    let judged = match (arguments, decide(&contract.grants, caller, None)) {
        (Some(arguments), _) => contract.judge(caller, arguments, clock),
        (None, Decision::Allowed(subject)) => Ok(subject),
        (None, _) => Err(Reason::NotGranted.because("No grant names this caller.")),
    };
    let verdict = judged.as_ref().map_or_else(denied, |subject| match arguments {
        Some(_) => format!("allowed: by the grant to {subject}"),
        None => format!("granted: to {subject}"),
    });
    let mut lines: Vec<_> = [verdict].into_iter().chain(grants(contract, caller)).collect();
    if judged.is_ok() {
        lines.extend(later_steps(contract, checks).map(|step| format!("then: {step}")));
        lines.extend(arguments.map(|given| format!("digest: {}", digest::of_arguments(given))));
    }
    Explanation { allowed: judged.is_ok(), lines }
}

fn denied(refusal: &Refusal) -> String {
    format!("denied ({}): {}", refusal.reason.code(), refusal.message)
}

/// The rules of each grant that names the caller or, if none does, whom the grants do name.
fn grants(contract: &Contract, caller: &Caller) -> Vec<String> {
    if !contract.is_granted_to(caller) {
        let subjects = contract.grants.iter().flat_map(|grant| grant.subjects());
        return subjects.map(|subject| format!("grant: {subject}")).collect();
    }
    let own = contract.grants.iter().filter_map(|grant| Some((grant.covers(caller)?, grant)));
    own.flat_map(|(subject, grant)| {
        grant.rules().map(move |rule| format!("rule: {subject}, {rule}"))
    })
    .collect()
}

/// What cannot be decided offline.
fn later_steps(contract: &Contract, checks: &Checks) -> impl Iterator<Item = &'static str> {
    let steps = [
        (checks.opa_timeout.is_some(), "OPA must allow it"),
        (checks.firewall.as_ref().is_some_and(|f| f.enforces), "the firewall must allow it"),
        (contract.needs_approval, "a person must approve it"),
    ];
    steps.into_iter().filter_map(|(applies, step)| applies.then_some(step))
}
