use serde_json::json;
use toolshed_config::document::{Format, Problems};
use toolshed_config::fixtures::source;
use toolshed_testing::test;

use super::*;

fn grants(text: &str) -> Vec<Grant> {
    let mut problems = Problems::default();
    let grants = source("r.json", text).interpret(Format::Json, &mut problems, |root| root.read());
    problems.or(grants).unwrap()
}

fn caller() -> Caller {
    let (groups, scopes) = (vec!["sre".into()], vec!["ops:read".into()]);
    Caller { agent: "a".into(), groups, scopes, ..Caller::default() }
}

fn allowed(grants_text: &str, arguments: &str) -> bool {
    let (grants, arguments) = (grants(grants_text), Json::parse(arguments).unwrap());
    matches!(decide(&grants, &caller(), Some(&arguments)), Decision::Allowed(_))
}

#[test]
fn a_grant_names_agents_groups_or_scopes() {
    let cases = [
        (r#"[{"agents":["a"]}]"#, Decision::Allowed(Subject::Agent("a"))),
        (r#"[{"groups":["x","sre"]}]"#, Decision::Allowed(Subject::Group("sre"))),
        (r#"[{"scopes":["ops:read"]}]"#, Decision::Allowed(Subject::Scope("ops:read"))),
        (r#"[{"agents":["sre","A","*"],"groups":["a"]}]"#, Decision::NotGranted),
        ("[]", Decision::NotGranted),
    ];
    for (text, expected) in cases {
        assert_eq!(decide(&grants(text), &caller(), None), expected, "{text}");
    }
}

#[test]
fn what_is_unclear_neither_satisfies_an_allow_nor_slips_past_a_deny() {
    use Finding::*;
    let cases = [
        (r#""field":"p","equals":"x""#, r#"{"p":"\u0078"}"#, Holds),
        (r#""field":"p","equals":"x""#, r#"{"p":"y"}"#, Fails),
        (r#""field":"p","equals":"x""#, "{}", Unclear),
        (r#""field":"p","equals":"x""#, r#"{"p":["x"]}"#, Unclear),
        (r#""field":"p","equals":"x""#, r#"{"p":null}"#, Unclear),
        (r#""field":"p","equals":"x""#, r#"{"p":"x","P":"y"}"#, Unclear),
        (r#""field":"p","equals":true"#, r#"{"p":"true"}"#, Unclear),
        (r#""field":"p","one_of":[1,2]"#, r#"{"p":2.0}"#, Holds),
        (r#""field":"p","one_of":[1,2]"#, r#"{"p":"2"}"#, Unclear),
        (r#""field":"a.b","prefix":"/d/""#, r#"{"a":{"b":"/d/e"}}"#, Holds),
        (r#""field":"a.b","prefix":"/d/""#, r#"{"a":{"b":"/e"}}"#, Fails),
        (r#""field":"a.b","prefix":"/d/""#, r#"{"a":{"b":"/d/%2e./e"}}"#, Unclear),
        (r#""field":"a.b","prefix":"/d/""#, r#"{"a":"/d/e"}"#, Unclear),
        (r#""field":"n","range":{"min":1,"max":10}"#, r#"{"n":1e1}"#, Holds),
        (r#""field":"n","range":{"min":1,"max":10}"#, r#"{"n":11}"#, Fails),
        (r#""field":"n","range":{"min":10}"#, r#"{"n":9.99999999999999999999}"#, Unclear),
        (r#""field":"f","absent":true"#, "{}", Holds),
        (r#""field":"f","absent":true"#, r#"{"f":null}"#, Fails),
        (r#""field":"f","absent":true"#, r#"{"F":1}"#, Unclear),
        (r#""field":"to.*","equals":"x""#, r#"{"to":["x","x"]}"#, Holds),
        (r#""field":"to.*","equals":"x""#, r#"{"to":[]}"#, Unclear),
    ];
    for (rule, arguments, finding) in cases {
        let under =
            |list| allowed(&format!(r#"[{{"agents":["a"],"{list}":[{{{rule}}}]}}]"#), arguments);
        let expected = (finding == Holds, finding == Fails);
        assert_eq!((under("allow"), under("deny")), expected, "{rule} on {arguments}");
    }
}

#[test]
fn one_bad_element_spoils_an_array() {
    for list in
        [r#""allow":[{"field":"to.*","equals":"x"}]"#, r#""deny":[{"field":"to.*","equals":"y"}]"#]
    {
        assert!(!allowed(&format!(r#"[{{"agents":["a"],{list}}}]"#), r#"{"to":["x","y"]}"#));
    }
}

#[test]
fn any_grant_allows_but_deny_wins() {
    let text = r#"[{"agents":["a"],"fields":["p"]},{"scopes":["ops:read"],"allow":[{"field":"p","equals":2}]},
        {"groups":["sre"],"fields":[],"deny":[{"field":"p","equals":3}]},{"agents":["b"],"deny":[{"field":"p","equals":1}]}]"#;
    assert!(allowed(text, r#"{"p":1}"#));
    assert!(allowed(text, r#"{"p":2,"q":0}"#));
    assert!(!allowed(text, r#"{"p":1,"q":0}"#));
    assert!(!allowed(text, r#"{"p":3}"#));
}

#[test]
fn arguments_too_large_to_check_are_denied() {
    let choices = format!("{:?}", Vec::from_iter(1..=100));
    for (list, element) in [("allow", "1"), ("deny", "0")] {
        let text =
            format!(r#"[{{"agents":["a"],"{list}":[{{"field":"p.*","one_of":{choices}}}]}}]"#);
        let arguments = |count| format!(r#"{{"p":[{}]}}"#, vec![element; count].join(","));
        assert!(allowed(&text, &arguments(100)));
        assert!(!allowed(&text, &arguments(5000)));
    }
}

fn passes_rule(list: &str, test: &str, operand: &str, value: &str) -> bool {
    let grants = json!([{ "agents": ["a"], list: [{ "field": "p", test: operand }] }]);
    allowed(&grants.to_string(), &json!({ "p": value }).to_string())
}

#[test]
fn a_denied_prefix_is_denied_in_every_spelling() {
    let cases: &[(&str, &[&str], &[&str])] = &[
        (
            "/private/",
            &[
                "//private/a",
                "/%70rivate/a",
                "/%2570rivate/a",
                "/%25252525252570rivate/a",
                "%2Fprivate%2Fa",
                "/./private/a",
                "/public/../private/a",
                "/public/..;x/private/a",
                "/public/%252e%252e/private/a",
                "/public/%c0%ae%c0%ae/private/a",
                "/%u0070rivate/a",
                r"\private\a",
                "/PRIVATE/a",
                "/private./a",
                "/private;v=1/a",
                " /private/a",
                "/pri\tvate/a",
                "/pri\u{200b}vate/a",
                "／ｐrivate／a",
                "/prıvate/a",
                "private/a",
                "/private",
                "/private?list",
                "/private\0.txt",
                "file:///private/a",
                "https://files.example/private/a",
            ],
            &[
                "/public/a",
                "/privateer/a",
                "/private.txt",
                "/public/private/a",
                "/public//a b/./c",
                "/public/100%",
                "/public/a%20b",
                "/public/a..b/...",
                "/public/résumé 日本語…",
                "https://files.example/public?next=/private/",
                "",
            ],
        ),
        ("/café/", &["/cafe\u{301}/a", "/caf%C3%A9/a", "/CAFÉ/a"], &["/cafe/a"]),
        ("/my docs/", &["/my+docs/a", "/my%20docs/a"], &["/mydocs/a"]),
        ("/home/u/.", &["/home//u/.ssh"], &["/home/u/notes"]),
        (r"C:\Users\", &["c:/users/a", r"\\?\C:\Users\a", "file:///C:/Users/a"], &[r"D:\Users\a"]),
        ("file:///etc/", &["/etc/a", "file://localhost/etc/a", "FILE:/etc/a"], &["file:///tmp/a"]),
        (
            "https://wiki.example/admin/",
            &[
                "HTTPS://WIKI.example/admin/a",
                "https://wiki.example:443/admin/a",
                "https://user@wiki.example./admin/a",
                "https://a%2F@wiki.example//admin/a",
                r"https://other.example\@wiki.example/admin/a",
                "https://wiki。example/%61dmin/a",
                "https:wiki.example/admin/a",
                "//wiki.example/admin/a",
                "wiki.example:443/admin/a",
            ],
            &[
                "https://wiki.example/pages/admin/",
                "https://wiki.example.org/admin/",
                "https://other.example/admin/",
                "/wiki.example/admin/",
            ],
        ),
        ("https://bücher.example", &["https://xn--bcher-kva.example/a"], &["https://b.example"]),
        (
            "http://127.",
            &["http://2130706433/", "http://0x7f.1/", "http://[::ffff:127.0.0.1]/"],
            &["http://128.0.0.1/"],
        ),
        ("http://", &["HTTP://a", "http:a"], &["https://a", "a.example"]),
        ("/", &[r"\a", "%2Fa", " /a"], &["a/b", "https://a/b"]),
        ("prod-", &["%70rod-a", "ｐrod-a", " prod-a"], &["Prod-a", "product", "a/prod-b"]),
    ];
    for (prefix, denied, ordinary) in cases {
        for value in *denied {
            assert!(!passes_rule("deny", "prefix", prefix, value), "{prefix} passed {value:?}");
            assert!(!passes_rule("allow", "prefix", prefix, value), "{prefix} allowed {value:?}");
        }
        for value in *ordinary {
            assert!(passes_rule("deny", "prefix", prefix, value), "{prefix} denied {value:?}");
        }
    }
}

#[test]
fn a_denied_path_is_denied_in_every_spelling() {
    for value in ["//etc/passwd", "/etc/%70asswd", "/tmp/../etc/passwd", "/etc/passwd/."] {
        assert!(!passes_rule("deny", "equals", "/etc/passwd", value), "{value}");
    }
    assert!(passes_rule("deny", "equals", "/etc/passwd", "/etc/passwd.example"));
    assert!(passes_rule("deny", "equals", "prod", "a/../Prod"));
}

#[test]
fn an_allowed_prefix_cannot_be_escaped() {
    for parent in ["..", "%252e%252e", "..;", ".\t.", "．．", ".. ", "..?", "%c0%ae%c0%ae"] {
        assert!(
            !passes_rule("allow", "prefix", "/data/", &format!("/data/{parent}/a")),
            "{parent}"
        );
    }
    for name in ["a..b", "...", "100%", "a%2Fb", "é", "a@b"] {
        assert!(passes_rule("allow", "prefix", "/data/", &format!("/data/{name}")), "{name}");
    }
    let host = "https://wiki.example";
    assert!(!passes_rule("allow", "prefix", host, "https://wiki.example:x@other.example/"));
    assert!(passes_rule("allow", "prefix", host, "https://wiki.example/@user"));
}

#[test]
fn a_caller_with_unknown_groups_is_denied_only_if_a_group_has_a_deny_rule() {
    let caller = Caller { groups: vec![], has_unknown_groups: true, ..caller() };
    let arguments = Json::parse(r#"{"p":1}"#).unwrap();
    let cases = [
        (r#"[{"agents":["a"]},{"groups":["g"]}]"#, Decision::Allowed(Subject::Agent("a"))),
        (
            r#"[{"agents":["a"]},{"groups":["g"],"deny":[{"field":"p","equals":1}]}]"#,
            Decision::Denied(Subject::Agent("a"), Denial::UnknownGroups),
        ),
        (r#"[{"groups":["g"],"deny":[{"field":"p","equals":1}]}]"#, Decision::NotGranted),
    ];
    for (text, expected) in cases {
        assert_eq!(decide(&grants(text), &caller, Some(&arguments)), expected, "{text}");
    }
}
