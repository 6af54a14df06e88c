use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use toolshed_config::fixtures::source;
use toolshed_mcp::headers::Headers;
use toolshed_policy::narrowing::Basis;
use toolshed_testing::for_all;

use super::traffic::{Course, Traffic, substitute};
use super::*;

const PROFILE: &str = r#"
deny_hosts = ["*.ads.example"]

[secrets.KEY]
[[secrets.KEY.rules]]
effect = "allow"
hosts = ["MCP.tracker.example", "*.wiki.example"]
methods = ["get", "POST"]
paths = ["/mcp*", "/api/*", "/café"]
[[secrets.KEY.rules]]
effect = "deny"
paths = ["/api/admin", "/api/keys/*"]

[mcp_servers.tracker]
url = "https://mcp.tracker.example/mcp"
binding = "KEY"
allow_tools = ["*"]
deny_tools = ["delete"]
"#;

fn load(text: &str) -> Result<Profile, String> {
    Profile::load(&source("p.toml", text)).map_err(|problems| problems.to_string())
}

fn at(url: &str) -> Destination {
    Destination::of(&url.parse().unwrap())
}

fn course(method: &str, url: &str, headers: &[(&str, &str)]) -> Result<String, Obstacle> {
    let placeholders = [("KEY".into(), "PLACEHOLDER".into())].into();
    let traffic = Traffic { profile: load(PROFILE).unwrap(), placeholders };
    Ok(match traffic.course(method, &at(url), &headers.iter().copied().collect())? {
        Course::Untouched => "untouched".into(),
        Course::Tools(server) => server.name.clone(),
        Course::Relay(carried) => format!("relay {}", carried.len()),
    })
}

const BEARER: &[(&str, &str)] = &[("authorization", "Bearer PLACEHOLDER")];

#[test]
fn the_rules_say_where_a_credential_may_go() {
    let cases = [
        ("GET", "https://mcp.tracker.example:8443/api/a/b", true),
        ("POST", "https://A.B.Wiki.Example./api/x", true),
        ("GET", "https://a.wiki.example/%61pi//x", true),
        ("GET", "https://a.wiki.example/api/group%2Fproject", true),
        ("GET", "https://a.wiki.example/café", true),
        ("GET", "https://wiki.example/api/x", false),
        ("GET", "https://evilwiki.example/api/x", false),
        ("DELETE", "https://a.wiki.example/api/x", false),
        ("GET", "https://a.wiki.example/other", false),
        ("GET", "https://a.wiki.example/api/../other", false),
        ("GET", "https://a.wiki.example/api/..%2Fother", false),
        ("GET", "https://a.wiki.example/api/..;/other", false),
        ("GET", "https://a.wiki.example/api/%252e%252e/other", false),
        ("GET", "https://a.wiki.example/api/x%3F%2F..%2Fadmin", false),
        ("GET", "https://a.wiki.example/api/admin", false),
        ("GET", "https://a.wiki.example/api/Admin/", false),
        ("GET", "https://a.wiki.example/api/admin;x", false),
        ("GET", "https://a.wiki.example/api/keys%2f1", false),
    ];
    for (method, url, allowed) in cases {
        let expected =
            if allowed { Ok("relay 1".into()) } else { Err(Obstacle::Rules("KEY".into())) };
        assert_eq!(course(method, url, BEARER), expected, "{method} {url}");
    }
}

#[test]
fn every_spelling_of_an_endpoint_gets_the_tool_policy_or_is_refused() {
    for path in ["/mcp/", "/mcp?x=1", "//mcp", "/%6dcp", "/%256dcp", "/MCP", "/a/../mcp", "/mcp;x"]
    {
        let url = format!("https://mcp.tracker.example{path}");
        assert_eq!(course("POST", &url, BEARER), Ok("tracker".into()), "{path}");
    }
    let elsewhere =
        ["mcp.tracker.example:444/mcp", "mcp.tracker.example/mcp/x", "a.wiki.example/mcp.json"];
    for url in elsewhere {
        assert_eq!(course("POST", &format!("https://{url}"), BEARER), Err(Obstacle::CouldBeMcp));
    }
}

#[test]
fn other_requests_are_relayed_passed_on_or_refused() {
    let misplaced = || {
        Err(Obstacle::MisplacedPlaceholder {
            binding: "KEY".into(),
            header: "authorization".into(),
        })
    };
    let cases = [
        ("https://mcp.tracker.example/.well-known/x/mcp", &[][..], Ok("relay 0".into())),
        ("http://other.example/", &[], Ok("untouched".into())),
        ("http://other.example/", BEARER, Err(Obstacle::Rules("KEY".into()))),
        ("http://a.wiki.example/api/x", BEARER, Err(Obstacle::Unencrypted)),
        ("https://x.ads.example/", &[], Err(Obstacle::DeniedHost)),
        ("https://a.wiki.example/api/x?k=PLACEHOLDER", &[], misplaced()),
        ("https://a.wiki.example/api/x", &[("user-agent", "PLACEHOLDER")], misplaced()),
    ];
    for (url, headers, expected) in cases {
        assert_eq!(course("GET", url, headers), expected, "{url}");
    }
    let narrow = load(&format!("egress_hosts = [\"pypi.example\"]\n{PROFILE}")).unwrap();
    let inspects = |host| narrow.inspects(&at(&format!("https://{host}")));
    assert_eq!((inspects("pypi.example"), inspects("a.wiki.example")), (Ok(false), Ok(true)));
    assert_eq!(inspects("other.example"), Err(Obstacle::UnlistedHost));
}

#[test]
fn a_tool_call_in_an_ordinary_request_is_refused() {
    let (profile, to) = (load(PROFILE).unwrap(), at("https://mcp.tracker.example/api/x"));
    let check = |body: &[u8]| profile.check_body(&to, &[], &Headers::default(), body).is_ok();
    let wide: Vec<u8> = br#"{"method":"tools/call"}"#.iter().flat_map(|&b| [b, 0]).collect();
    assert!(!check(br#"[{"M\u0065thod" : "tools\/call"}]"#) && !check(&wide));
    assert!(check(br#"{"text":"{\"method\":\"tools/call\"}","method":"card"}"#));
}

#[test]
fn a_normal_path_stays_as_it_is() {
    for_all("(/|%|2|5|e|f|6|1|a|\\.){0,14}", |path| {
        let once = at(&format!("https://x.example/{path}"));
        assert_eq!(at(&once.url()), once);
    });
}

#[test]
fn a_placeholder_is_replaced_inside_basic_credentials() {
    assert_eq!(substitute("Basic dTpQ", "P", "s").as_deref(), Some("Basic dTpz"));
    assert_eq!(substitute("Bearer dTpQ", "P", "s"), None);
}

#[test]
fn deny_tools_wins_and_the_default_denies() {
    let lists = |allow: &[&str]| ToolLists {
        allow: allow.iter().map(|name| name.to_string()).collect(),
        deny: vec!["b".into()],
    };
    let decided = |allow, tool| lists(allow).verdict(tool).decided_by;
    assert_eq!(decided(&[], "a"), Basis::Default);
    assert_eq!(decided(&["*"], "a"), Basis::AllowTools);
    assert_eq!(decided(&["*", "b"], "b"), Basis::DenyTools);
}

#[test]
fn a_server_entry_authorises_nothing() {
    let text = "[secrets.K]\n[mcp_servers.s]\nurl = 'https://s.example'\nbinding = 'K'";
    let profile = load(text).unwrap();
    assert_eq!(profile.admit(&profile.servers["s"], "POST"), Err(Obstacle::Rules("K".into())));
    let profile = load(PROFILE).unwrap();
    let provider = profile.provider(&profile.servers["tracker"]);
    assert_eq!(provider.provenance.unwrap().methods, ["POST", "GET"]);
}

#[test]
fn every_mistake_is_reported_with_its_line() {
    let text = r#"[secrets.KEY]
hosts = ["https://x.example"]
[mcp_servers.s]
url = "https://x.example"
binding = "KYE"
allow_tool = []
deny_tools = ["delete_*"]"#;
    let report = load(text).err().unwrap();
    let expected = [(2, "no scheme"), (5, "one is `KEY`"), (6, "`allow_tools`"), (7, "whole name")];
    assert_eq!(report.lines().count(), expected.len(), "{report}");
    for (line, (number, words)) in report.lines().zip(expected) {
        assert!(line.starts_with(&format!("p.toml:{number}:")) && line.contains(words), "{line}");
    }
}

/// A deployed gateway of another release reads this header.
#[test]
fn the_narrowing_header_is_unchanged() {
    let profile = load(PROFILE).unwrap();
    let header = profile.narrowing(profile.servers.values().next().unwrap()).encode();
    let json = BASE64_URL_SAFE_NO_PAD.decode(header).unwrap();
    assert_eq!(String::from_utf8(json).unwrap(), include_str!("golden_narrowing.json").trim_end());
}
