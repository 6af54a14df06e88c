use toolshed_config::fixtures::source;
use toolshed_testing::test;

use super::*;

const PROVIDERS: &str = r#"{"version":1,"providers":{
    "p":{"transport":"mcp","endpoint":"http://127.0.0.1:1/mcp","network_scope":"internal"}}}"#;
const TOOL: &str = r#""provider":"p","risk":"read","input_schema":{"type":"object"}"#;

fn load(texts: &[&str], limits: Limits) -> Result<Registry, Vec<String>> {
    let named = |(index, text): (usize, &&str)| source(&format!("{index}.json"), text);
    let sources: Vec<_> = texts.iter().enumerate().map(named).collect();
    Registry::load(&sources, Deployment::default(), &limits)
        .map_err(|problems| problems.0.iter().map(ToString::to_string).collect())
}

fn tools(entries: &str) -> String {
    format!(r#"{{"version":1,"tools":{{{entries}}}}}"#)
}

#[test]
fn a_tool_may_use_a_provider_from_another_file_and_is_granted_to_no_one() {
    let registry = load(&[&tools(&format!(r#""t":{{{TOOL}}}"#)), PROVIDERS], Limits::default());
    assert!(registry.unwrap().tools["t"].contract.grants.is_empty());
}

#[test]
fn every_mistake_is_reported_with_its_place() {
    let text = tools(&format!(
        r#""a:b":{{{TOOL}}},
        "two":{{"provider":"q","input_schema":{{"type":"object","required":1}},"tag":[]}},
        "twin":{{{TOOL},"grants":[{{"groups":["g"],"allow":[{{"field":"f"}}]}}]}},
        "twin":{{{TOOL}}},
        "search_tools":{{{TOOL}}}"#
    ));
    let found = load(&[PROVIDERS, &text], Limits::default()).err().unwrap().join("\n");
    for expected in [
        "1.json:1: tools.a:b: the name must be",
        "1.json:2: tools.two.provider: unknown provider `q`",
        "1.json:2: tools.two.input_schema: not a valid schema",
        "1.json:2: tools.two.tag: unknown key; the nearest valid one is `tags`",
        "1.json:2: tools.two: missing key `risk`",
        "1.json:3: tools.twin.grants.0.allow.0: needs exactly one of",
        "1.json:4: tools.twin: duplicate name",
        "1.json:5: tools.search_tools: the name is taken",
    ] {
        assert!(found.contains(expected), "{expected} is not in\n{found}");
    }
}

#[test]
fn unsafe_providers_are_refused() {
    let cases = [
        (r#""endpoint":"https://u:hunter2@h.example""#, "must not hold a credential"),
        (r#""endpoint":"https://h.example/?api_key=hunter2hunter2""#, "must not hold a credential"),
        (r#""endpoint":"http://127.0.0.1""#, "needs https"),
        (r#""endpoint":"https://h.example","auth_env":"A","auth_file":"f""#, "exactly one of"),
        (r#""endpoint":"https://h.example","auth_env":"A","auth_template":"x""#, "`{value}`"),
        (
            r#""endpoint":"https://h.example","headers":{"X-Api-Key":"hunter2"}"#,
            "like a credential",
        ),
        (r#""endpoint":"https://h.example","headers":{"Host":"x"}"#, "not yours to set"),
    ];
    for (keys, expected) in cases {
        let provider = format!(r#"{{"transport":"http","network_scope":"external",{keys}}}"#);
        let text = format!(r#"{{"version":1,"providers":{{"p":{provider}}}}}"#);
        let found = load(&[&text], Limits::default()).err().unwrap();
        assert!(found.len() == 1 && found[0].contains(expected), "{found:?}");
        assert!(!found[0].contains("hunter2"));
    }
}

#[test]
fn limits_are_named_when_passed() {
    let text = tools(&format!(r#""a":{{{TOOL},"agents":["x","y"]}},"b":{{{TOOL}}}"#));
    let cases = [
        (Limits { max_tools: 1, ..Limits::default() }, "limits.max_tools"),
        (Limits { max_agents: 1, ..Limits::default() }, "limits.max_agents"),
    ];
    for (limits, expected) in cases {
        assert!(load(&[PROVIDERS, &text], limits).err().unwrap()[0].contains(expected));
    }
}

#[test]
fn agents_are_counted_once_across_files() {
    let granting = |tool, agent| tools(&format!(r#""{tool}":{{{TOOL},"agents":["{agent}"]}}"#));
    let limits = Limits { max_agents: 1, ..Limits::default() };
    assert!(load(&[PROVIDERS, &granting("a", "x"), &granting("b", "x")], limits).is_ok());
    assert!(load(&[PROVIDERS, &granting("a", "x"), &granting("b", "y")], limits).is_err());
}

#[test]
fn a_trailing_comma_is_named_with_its_line() {
    let found = load(&["{\r\n\"version\": 1,\r\n}"], Limits::default()).err().unwrap();
    assert_eq!(found, ["0.json:2: trailing comma"]);
}

#[test]
fn personal_credentials_need_a_key_in_production() {
    let registry = [source(
        "r.json",
        r#"{"version":1,"providers":{"p":{"transport":"mcp","endpoint":"http://p/",
            "network_scope":"internal","auth_personal":true}}}"#,
    )];
    let development =
        "environment = 'development'\nregistry = 'r.json'\n[identity]\nmode = 'local'";
    let mut settings = Settings::load(&source("t.toml", development)).unwrap();
    assert!(Registry::load_for(&settings, &registry).is_ok());
    settings.environment = Environment::Production;
    let found = Registry::load_for(&settings, &registry).err().unwrap().to_string();
    assert!(found.starts_with("r.json:2: providers.p.auth_personal: production needs"), "{found}");
    settings.credentials.key_env = "KEY".parse().ok();
    assert!(Registry::load_for(&settings, &registry).is_ok());
}
