use std::time::Duration;

use proptest::prelude::*;
use serde_json::{Value, json};
use toolshed_mcp::json::Json;
use toolshed_mcp::wire::Era;
use toolshed_policy::caller::Caller;
use toolshed_policy::catalogue::{Builtin, Catalogue};
use toolshed_policy::fixtures::caller;
use toolshed_policy::inspect::Checks;
use toolshed_registry::fixtures::registry;
use toolshed_testing::{for_all, test};

use super::*;
use crate::simulation::publish;

fn names(catalogue: &Catalogue, caller: &Caller) -> Vec<String> {
    let (mut names, mut cursor) = (Vec::new(), Value::Null);
    for _ in 0..1000 {
        let text = cursor.to_string();
        let page = catalogue.list(caller, Era::Modern, Some(&Json::parse(&text).unwrap())).unwrap();
        let page: Value = serde_json::from_str(&page).unwrap();
        let tools = page["tools"].as_array().unwrap().iter();
        names.extend(tools.map(|tool| tool["name"].as_str().unwrap().to_owned()));
        cursor = page["nextCursor"].clone();
        if cursor.is_null() {
            return names;
        }
    }
    panic!("the pages never end");
}

/// Polls `replicas` in turn, and returns how often the catalogue was switched.
fn poll(subscription: &mut Subscription, replicas: &[&Published], times: usize) -> usize {
    let replies = replicas.iter().cycle().take(times).map(|replica| {
        let reply = replica.answer(&subscription.request());
        subscription.on_reply(reply).unwrap()
    });
    replies.filter(|next| *next == Next::Switched).count()
}

fn subscribed(tools: Value) -> Subscription {
    let mut subscription = Subscription::default();
    poll(&mut subscription, &[&publish(&registry(tools), &Checks::default(), 1)], 20);
    subscription
}

#[test]
fn the_listed_tools_are_exactly_the_granted_ones() {
    let holders = || prop::collection::vec("[abg]", 0..3);
    for_all(prop::collection::btree_map("t[a-z]{2}", (holders(), holders()), 0..9), |grants| {
        let tools = grants.iter().map(|(name, (agents, groups))| {
            let by_group = groups.iter().map(|group| json!({ "groups": [group] }));
            (name, json!({ "agents": agents, "grants": by_group.collect::<Vec<_>>() }))
        });
        let subscription = subscribed(Value::from_iter(tools));
        let catalogue = subscription.catalogue().unwrap();
        let member = Caller { groups: vec!["g".into()], ..caller("a") };
        let mut listed = names(catalogue, &member);
        listed.retain(|name| Builtin::named(name).is_none());
        let granted = |name: &&String| catalogue.tool(name).unwrap().is_granted_to(&member);
        assert_eq!(listed, grants.keys().filter(granted).cloned().collect::<Vec<_>>());
    });
}

#[test]
fn discovery_hides_what_is_not_granted() {
    let subscription = subscribed(json!({
        "mine": { "agents": ["a"], "description": "weather" },
        "theirs": { "agents": ["b"], "description": "weather weather" },
    }));
    let (catalogue, clock) = (subscription.catalogue().unwrap(), &|| Duration::ZERO);
    let query = Json::parse(r#"{"query":"weather"}"#).unwrap();
    let found = catalogue.search_tools(&caller("a"), &query, clock).unwrap();
    assert_eq!(found, r#"{"tools":[{"name":"mine","description":"weather"}]}"#);
    let schema_of = |text| {
        catalogue.get_tool_schema(&caller("a"), Era::Modern, &Json::parse(text).unwrap(), clock)
    };
    assert!(schema_of(r#"{"name":"mine"}"#).is_ok());
    assert_eq!(schema_of(r#"{"name":"theirs"}"#), schema_of(r#"{"name":"absent"}"#));
}

#[test]
fn a_rollout_switches_once_and_a_rollback_is_followed() {
    let edition = |agent: &str, loaded_at| {
        let tool = json!({ "agents": [agent], "description": "x".repeat(50_000) });
        let tools = (0..8).map(|number| (format!("t{number}"), tool.clone()));
        publish(&registry(Value::from_iter(tools)), &Checks::default(), loaded_at)
    };
    let (old, new) = (edition("a", 1), edition("b", 2));
    let mut subscription = Subscription::default();
    let sees_tools =
        |s: &Subscription, agent| !names(s.catalogue().unwrap(), &caller(agent)).is_empty();
    assert_eq!(poll(&mut subscription, &[&old], 20), 1);
    assert_eq!(poll(&mut subscription, &[&old, &old, &new], 500), 1);
    assert!(sees_tools(&subscription, "b") && !sees_tools(&subscription, "a"));
    assert_eq!(poll(&mut subscription, &[&old], 100), 1);
    assert!(sees_tools(&subscription, "a"));
}

#[test]
fn both_halves_compute_one_digest() {
    let rule = json!({ "field": "n", "range": { "max": 1.5 } });
    let tools = json!({ "t": { "grants": [{ "scopes": ["s"], "allow": [rule] }] } });
    let (registry, subscription) = (registry(tools.clone()), subscribed(tools));
    let catalogue = subscription.catalogue().unwrap();
    let dispatchers = registry.tools["t"].contract.digest(&Checks::default());
    assert_eq!(catalogue.tool("t").unwrap().digest(&catalogue.checks), dispatchers);
}
