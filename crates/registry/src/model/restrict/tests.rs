use proptest::prelude::*;
use serde_json::{Value, json};
use toolshed_config::fixtures::source;
use toolshed_policy::caller::Caller;
use toolshed_policy::grants::{Decision, decide};
use toolshed_policy::risk::Risk;
use toolshed_testing::{for_all, test};

use super::*;
use crate::model::Tool;

const PROVIDERS: &str = r#"{"version":1,"providers":{
    "p":{"transport":"mcp","endpoint":"http://127.0.0.1:1/mcp","network_scope":"internal"}}}"#;
const SYNTAX_ERROR: &str = r#"{"version":1,"tools":{"#;

fn build_sources(texts: &[&str]) -> Vec<Source> {
    texts.iter().enumerate().map(|(index, text)| source(&format!("{index}.json"), text)).collect()
}

fn load(texts: &[&str]) -> Registry {
    Registry::load(&build_sources(texts), Deployment::default(), &Limits::default()).unwrap()
}

fn restrict(registry: &Registry, texts: &[&str]) -> Option<Registry> {
    registry.restrict(&build_sources(texts), Deployment::default(), &Limits::default(), None)
}

/// A file with the tool `t`, granted to the agents `a` and `b` unless `changes` say otherwise.
fn build_tool_file(changes: Value) -> String {
    let mut tool = json!({
        "provider": "p", "risk": "read", "input_schema": {"type": "object"}, "agents": ["a", "b"],
    });
    let members = tool.as_object_mut().unwrap();
    members.extend(changes.as_object().unwrap().clone());
    members.retain(|_, value| !value.is_null());
    json!({"version": 1, "tools": {"t": tool}}).to_string()
}

/// What becomes of `t` when it gets `changes` while another file has a syntax error.
fn restrict_tool(changes: Value) -> Option<Tool> {
    let registry = load(&[PROVIDERS, &build_tool_file(json!({}))]);
    let restricted = restrict(&registry, &[PROVIDERS, &build_tool_file(changes), SYNTAX_ERROR]);
    restricted.expect("the change restricts `t`").tools.remove("t")
}

fn list_agents(tool: &Tool) -> Vec<&str> {
    tool.contract.grants.iter().flat_map(|grant| &grant.agents).map(String::as_str).collect()
}

#[test]
fn mistakes_and_wider_access_change_nothing() {
    let tool_file = build_tool_file(json!({"rate_limit": {"calls": 5, "per_seconds": 60}}));
    let registry = load(&[PROVIDERS, &tool_file]);
    let changed_files = [
        SYNTAX_ERROR.to_owned(),
        String::new(),
        tool_file.replace("tools", "tols"),
        tool_file.replace("tools", "my_tools"),
        tool_file.replace("\"read\"", "\"raed\""),
        tool_file.replace("agents", "agnets"),
        tool_file.replace("input_schema", "input_shema"),
        tool_file.replace("\"object\"", "\"objcet\""),
        tool_file.replace("\"p\"", "\"q\""),
        tool_file.replace("\"b\"", "\"b\",\"c\""),
        tool_file.replace("\"calls\":5", "\"calls\":500"),
        build_tool_file(json!({"descripton": "new", "title": "new"})),
    ];
    for text in changed_files {
        assert!(restrict(&registry, &[PROVIDERS, &text, SYNTAX_ERROR]).is_none(), "{text}");
    }
    let duplicate = build_tool_file(json!({"agents": ["c"]}));
    assert!(restrict(&registry, &[PROVIDERS, &tool_file, &duplicate]).is_none());
    assert!(restrict(&registry, &[&PROVIDERS.replace("\"mcp\"", "\"mpc\""), &tool_file]).is_none());
}

#[test]
fn a_withdrawal_applies_beside_a_mistake_in_its_own_entry_or_syntax() {
    let tool = restrict_tool(json!({"agents": ["b", "c"], "risk": "raed", "unknown": 1})).unwrap();
    assert_eq!(list_agents(&tool), ["b"]);

    let tool_file = build_tool_file(json!({}));
    let registry = load(&[PROVIDERS, &tool_file]);
    for replacement in ["", "/* \"b\" */", "// \"b\"\n"] {
        let restricted =
            restrict(&registry, &[PROVIDERS, &tool_file.replace("\"b\"", replacement)]);
        assert_eq!(list_agents(&restricted.unwrap().tools["t"]), ["a"], "{replacement}");
    }
}

#[test]
fn approval_risk_and_limits_only_tighten() {
    let approvals = [
        json!({"approval": true}),
        json!({"aproval": true}),
        json!({"approval": "yes"}),
        json!({"risk": "destructive"}),
        json!({"risk": "destrutive"}),
    ];
    for changes in approvals {
        assert!(restrict_tool(changes.clone()).unwrap().contract.needs_approval, "{changes}");
    }
    let rate = json!({"calls": 1, "per_seconds": 60});
    let tool =
        restrict_tool(json!({"risk": "write", "budget": rate, "max_concurrency": 2})).unwrap();
    assert_eq!((tool.contract.risk, tool.contract.needs_approval), (Risk::Write, false));
    assert_eq!((tool.budget.unwrap().calls.get(), tool.max_concurrency.unwrap().get()), (1, 2));

    let registry = load(&[PROVIDERS, &build_tool_file(json!({"risk": "destructive"}))]);
    assert!(restrict(&registry, &[PROVIDERS, &build_tool_file(json!({})), SYNTAX_ERROR]).is_none());
}

#[test]
fn a_tool_is_withdrawn_if_its_restriction_cannot_be_applied() {
    let changes = [
        json!({"input_schema": {"type": "object", "required": ["id"]}}),
        json!({"remote_name": "other"}),
        json!({"agents": null, "grants": [{"agents": ["a"], "deny": [{"field": "id"}]}]}),
    ];
    for changes in changes {
        assert!(restrict_tool(changes.clone()).is_none(), "{changes}");
    }
}

#[test]
fn a_removed_or_moved_provider_loses_its_tools() {
    let tool_file = build_tool_file(json!({}));
    let registry = load(&[&tool_file, PROVIDERS]);
    let moved = PROVIDERS.replace(":1/", ":2/");
    for texts in [&[SYNTAX_ERROR][..], &[&tool_file], &[&tool_file, &moved, SYNTAX_ERROR], &[]] {
        assert!(restrict(&registry, texts).unwrap().tools.is_empty(), "{texts:?}");
    }
}

#[test]
fn a_later_mistake_does_not_undo_a_withdrawal() {
    let registry = load(&[PROVIDERS, &build_tool_file(json!({}))]);
    let withdrawn = build_tool_file(json!({"agents": ["a"]}));
    let restricted = restrict(&registry, &[PROVIDERS, &withdrawn, SYNTAX_ERROR]).unwrap();
    assert!(restrict(&restricted, &[PROVIDERS, SYNTAX_ERROR]).is_none());
}

#[test]
fn an_agents_budget_never_rises_above_the_one_in_force() {
    let registry = load(&[PROVIDERS]);
    let agents = json!({"version": 1, "agents": {
        "lowered": {"budget": {"calls": 1, "per_seconds": 60}},
        "raised": {"budget": {"calls": 100, "per_seconds": 60}},
    }});
    let sources = build_sources(&[PROVIDERS, &agents.to_string(), SYNTAX_ERROR]);
    let default_budget = serde_json::from_value(json!({"calls": 10, "per_seconds": 60})).unwrap();
    let restricted =
        registry.restrict(&sources, Deployment::default(), &Limits::default(), default_budget);
    let agents = restricted.unwrap().agents;
    assert_eq!(agents["lowered"].budget.unwrap().calls.get(), 1);
    assert_eq!(agents["raised"].budget, None);
}

fn generate_grants() -> impl Strategy<Value = Vec<Value>> {
    let subject = prop::sample::select(vec![
        ("agents", "a"),
        ("agents", "b"),
        ("groups", "g"),
        ("scopes", "s"),
    ]);
    let rule = (prop::sample::select(vec!["x", "y"]), 0..2)
        .prop_map(|(field, value)| json!({"field": field, "equals": value}));
    let rules = prop::collection::vec(rule, 0..2);
    let fields = prop::option::of(prop::sample::subsequence(vec!["x", "y"], 0..=2));
    let grant = (subject, rules.clone(), rules, fields).prop_map(
        |((kind, name), allow, deny, fields)| {
            json!({kind: [name], "allow": allow, "deny": deny, "fields": fields})
        },
    );
    prop::collection::vec(grant, 0..4)
}

#[test]
fn restricted_grants_allow_only_what_both_versions_allow() {
    let is_allowed = |registry: &Registry, caller: &Caller, arguments: &Json| {
        let decision = decide(&registry.tools["t"].contract.grants, caller, Some(arguments));
        matches!(decision, Decision::Allowed(_))
    };
    for_all((generate_grants(), generate_grants()), |(old_grants, new_grants)| {
        let [old_file, new_file] = [old_grants, new_grants]
            .map(|grants| build_tool_file(json!({"agents": null, "grants": grants})));
        let (old, new) = (load(&[PROVIDERS, &old_file]), load(&[PROVIDERS, &new_file]));
        let broken_files = [PROVIDERS, &new_file, SYNTAX_ERROR];
        let restricted = restrict(&old, &broken_files);
        let restricted = restricted.as_ref().unwrap_or(&old);
        assert!(restrict(restricted, &broken_files).is_none(), "restricting is idempotent");
        for membership in 0..8 {
            let list_if =
                |bit: u8, name: &str| Vec::from_iter((membership & bit > 0).then(|| name.into()));
            let agent = if membership & 1 > 0 { "a" } else { "b" }.into();
            let caller = Caller {
                agent,
                groups: list_if(2, "g"),
                scopes: list_if(4, "s"),
                ..Caller::default()
            };
            for text in ["{}", r#"{"x":0}"#, r#"{"y":1}"#, r#"{"x":0,"y":1}"#, r#"{"x":1,"y":0}"#] {
                let arguments = Json::parse(text).unwrap();
                let [by_old, by_new, by_restricted] =
                    [&old, &new, restricted].map(|each| is_allowed(each, &caller, &arguments));
                assert!(!by_restricted || (by_old && by_new), "{caller:?} {text}");
            }
        }
    });
}
