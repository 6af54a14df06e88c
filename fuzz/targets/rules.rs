//! A URL against a profile's rules, a line break, and arguments against a grant and a REST binding.

#![no_main]

use percent_encoding::percent_decode_str;
use serde_json::{Value, json};
use toolshed_agent_proxy::profile::Profile;
use toolshed_agent_proxy::profile::traffic::{Course, Traffic};
use toolshed_config::fixtures::source;
use toolshed_fuzz::second_opinion;
use toolshed_mcp::json::Json;
use toolshed_policy::fixtures::caller;
use toolshed_policy::grants::{Decision, Grant, decide};
use toolshed_policy::narrowing::Destination;
use toolshed_registry::fixtures::registry;
use toolshed_registry::rest::RestBinding;
use url::Url;

const PROFILE: &str = r#"
deny_hosts = ["ads.wiki.example"]
[secrets.KEY]
rules = [
    { effect = "allow", hosts = ["*.wiki.example"], paths = ["/api/*"] },
    { effect = "deny", paths = ["/api/admin", "/api/keys/*"] },
]
"#;
const GRANT: &str = r#"[{
    "agents": ["a"],
    "allow": [{"field": "id", "prefix": "/data/"}, {"field": "n.*", "range": {"min": 0, "max": 10}}],
    "deny": [{"field": "env", "one_of": ["prod"]}]
}]"#;

thread_local! {
    static GRANTS: Vec<Grant> = {
        let grants: Value = serde_json::from_str(GRANT).unwrap();
        registry(json!({ "t": { "grants": grants } })).tools["t"].contract.grants.clone()
    };
    static TRAFFIC: Traffic = Traffic {
        profile: Profile::load(&source("p.toml", PROFILE)).unwrap(),
        placeholders: [("KEY".into(), "PLACEHOLDER".into())].into(),
    };
}

libfuzzer_sys::fuzz_target!(|input: &str| {
    let (address, arguments) = input.split_once('\n').unwrap_or((input, ""));
    check_profile(address);
    if let Ok(arguments) = Json::parse(arguments) {
        check_grant(&arguments);
        check_binding(&arguments, false);
        check_binding(&arguments, true);
    }
});

/// The credential goes only where the rules say, as a server would read the URL that is sent.
fn check_profile(address: &str) {
    let (authority, path) = address.split_at(address.find('/').unwrap_or(0));
    let Ok(to) = Destination::parse("https", authority, path) else { return };
    let headers = [("authorization", "Bearer PLACEHOLDER")].into_iter().collect();
    if !TRAFFIC.with(|traffic| matches!(traffic.course("GET", &to, &headers), Ok(Course::Relay(_))))
    {
        return;
    }
    let sent = Url::parse(&to.url()).unwrap();
    assert_eq!(Destination::of(&sent), to, "what is sent is not what was judged");
    let host = sent.host_str().unwrap();
    assert!(host.ends_with(".wiki.example") && host != "ads.wiki.example");
    let path = decode(sent.path()).to_ascii_lowercase();
    let steps: Vec<_> = path.split(['/', '\\']).filter(|step| !matches!(*step, "" | ".")).collect();
    assert!(steps[0] == "api" && !steps.contains(&".."), "{path}");
    assert!(!matches!(steps[1..], ["admin"] | ["keys", _, ..]), "{path}");
}

fn check_grant(arguments: &Json) {
    let is_allowed = |grants: &Vec<Grant>| {
        matches!(decide(grants, &caller("a"), Some(arguments)), Decision::Allowed(_))
    };
    let Some(read) = second_opinion(arguments.raw.as_bytes()) else { return };
    if GRANTS.with(is_allowed) {
        let id = read["id"].as_str().unwrap();
        assert!(id.starts_with("/data/") && !id.split('/').any(|step| step == ".."));
        let in_range = |n: &Value| (0.0..=10.000_001).contains(&n.as_f64().unwrap());
        assert!(read["n"].as_array().unwrap().iter().all(in_range));
        let mut members = read.as_object().unwrap().iter();
        assert!(!members.any(|(key, value)| key.eq_ignore_ascii_case("env") && value == "prod"));
    }
}

/// Each argument arrives in its own slot, and nothing else does.
fn check_binding(arguments: &Json, allow_slashes: bool) {
    let binding = json!({ "method": "GET", "path": "/s/{id}/x", "allow_slashes": allow_slashes });
    let binding: RestBinding = serde_json::from_value(binding).unwrap();
    let Ok(made) = binding.request(&"http://h/v1?$v=2".parse().unwrap(), arguments) else { return };
    let url = Url::parse(&format!("http://h{}", made.path_and_query)).unwrap();
    let id = &*arguments.get("id").and_then(Json::to_parameter_text).unwrap();
    assert!(url.path_segments().unwrap().map(decode).eq(["v1", "s", id, "x"]));
    assert!(url.fragment().is_none() && (allow_slashes || !id.contains('/')));
    for (key, value) in url.query_pairs().skip(1) {
        let given = arguments.get(&key).filter(|_| key != "$v" && key != "id").unwrap();
        let mut choices = given.as_array().unwrap_or(std::slice::from_ref(given)).iter();
        assert!(
            choices.any(|choice| choice.to_parameter_text().unwrap_or(choice.raw.into()) == value)
        );
    }
}

fn decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}
