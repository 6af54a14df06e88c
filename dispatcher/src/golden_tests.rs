//! Values that are derived from serde's output, and that other releases store or compute too.
//! Renaming a type or a field must not change them.

use std::path::Path;

use serde_json::json;
use toolshed_config::fixtures::source;
use toolshed_config::settings::Settings;
use toolshed_filter::link::{CatalogueRequest, Published};
use toolshed_mcp::json::Json;
use toolshed_policy::caller::{Caller, CallerId};
use toolshed_policy::fixtures::caller;
use toolshed_policy::inspect::Checks;
use toolshed_registry::fixtures::registry;
use toolshed_registry::model::Registry;

use crate::approvals::request::Call;
use crate::upstream::mcp::session_scope::{get_caller_key, get_deployment_id, get_pool_id};

const SETTINGS: &str = "environment = 'development'\nregistry = 'r.json'\nidentity.mode = 'local'\n\
    firewall.url = 'http://f/'\nopa.url = 'http://o/'";

fn load_fixture() -> (Settings, Registry, Caller) {
    let grant = json!({
        "groups": ["g"],
        "scopes": ["s"],
        "allow": [{ "field": "n", "range": { "max": 5 } }, { "field": "e", "one_of": ["x"] }],
        "deny": [{ "field": "p", "prefix": "/a" }, { "field": "q", "absent": false }],
        "fields": ["n"],
    });
    let tool = json!({
        "title": "T", "description": "D", "risk": "destructive", "tags": ["t"],
        "output_schema": { "type": "object" }, "annotations": { "a": 1 },
        "agents": ["a"], "grants": [grant],
    });
    let settings = Settings::load(&source("t.toml", SETTINGS)).unwrap();
    (settings, registry(json!({ "tool": tool })), Caller { user: Some("u".into()), ..caller("a") })
}

#[test]
fn catalogue_pieces_are_unchanged() {
    let (settings, registry, _) = load_fixture();
    let published =
        Published::new(registry.get_catalogue_source(), &Checks::from_settings(&settings), 3, 1)
            .unwrap();
    let pieces = [0, 1].map(|wanted_piece| {
        let wanted_digest = published.digest.clone();
        let request = CatalogueRequest { wanted_digest, wanted_piece, ..Default::default() };
        String::from_utf8(published.answer(&request).json.into()).unwrap() + "\n"
    });
    assert_eq!(pieces.concat(), include_str!("golden_pieces.jsonl"));
}

#[test]
fn contract_digests_approval_keys_and_session_keys_are_unchanged() {
    let (settings, registry, caller) = load_fixture();
    let (tool, checks) = (&registry.tools["tool"], Checks::from_settings(&settings));
    let call = Call::new(&caller, tool, &settings, &Json::parse(r#"{"n":1.0}"#).unwrap());
    let digests = [
        tool.contract.digest(&checks).to_owned(),
        call.compute_legacy_binding(tool, &checks),
        call.binding,
        call.arguments_digest,
        get_pool_id(&get_deployment_id(&settings), &tool.provider, Path::new("r.json")),
        get_caller_key(&tool.provider, &caller),
        CallerId::new(&caller).to_string(),
    ];
    let expected = [
        "5d5efe6b7ceff55d5f28ba1dd53a139821973c778f6b29a5e0001ffa31b0ef63",
        "8ccd4a606f8075db2309e9a27b063b32c5693140877652bcf91071f5b3f43a42",
        "9e28fddb980e35c8671744a09b2834f4fd07156043eb4fb07c30f6e9aab6b59e",
        "2bfd14f43d17fc7cea24e0917a8879b4b2f880b8baeec1b9d90fbaad655e71bd",
        "7d4b3b1ada56b91267ea4f2579cd26bcd4db47c1d70b442037fab9a517f709aa",
        "0b1a8ebcf04a74d49df55471f0699c4aca7480f417e79e4dd6df93ce68185db4",
        "75558c590b726a01882de6fce04909e0",
    ];
    assert_eq!(digests, expected);
}
