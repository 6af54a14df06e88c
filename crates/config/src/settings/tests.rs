use toolshed_testing::test;

use super::*;
use crate::document::Problem;
use crate::fixtures::source;

const MINIMAL: &str = "environment = 'development'\nregistry = 'r.json'\n";
const LOCAL: &str = "[identity]\nmode = 'local'\n";

fn problems(text: &str) -> Vec<String> {
    let Problems(found) = Settings::load(&source("etc/t.toml", text)).unwrap_err();
    found.iter().map(Problem::to_string).collect()
}

#[test]
fn paths_are_relative_to_the_file() {
    let settings = Settings::load(&source("etc/t.toml", &format!("{MINIMAL}{LOCAL}"))).unwrap();
    assert_eq!(&*settings.registry, Path::new("etc/r.json"));
    assert_eq!(&*settings.state_dir, Path::new("etc/state"));
}

#[test]
fn a_bom_and_crlf_change_nothing() {
    let saved = format!("\u{feff}{MINIMAL}workers = 0x2\n{LOCAL}").replace('\n', "\r\n");
    assert_eq!(Settings::load(&source("t.toml", &saved)).unwrap().workers.unwrap().get(), 2);
}

#[test]
fn every_mistake_is_reported_with_its_line() {
    let text = format!("{MINIMAL}lisen = 1\nworkers = 'two'\n{LOCAL}[firewall]\nmode = 'on'\n");
    assert_eq!(
        problems(&text),
        [
            "etc/t.toml:3: lisen: unknown key; the nearest valid one is `listen`",
            "etc/t.toml:4: workers: expected a whole number",
            "etc/t.toml:8: firewall.mode: unknown variant `on`, expected one of `disabled`, \
             `audit`, `enforce`",
        ]
    );
}

#[test]
fn production_refuses_what_is_only_safe_on_a_laptop() {
    let found = problems(&format!("registry = 'r'\n{LOCAL}[egress]\nmode = 'direct'\n")).join("\n");
    for key in ["identity.mode:", "firewall:", "quotas:", "egress.mode:"] {
        assert!(found.contains(key), "{key} is not in {found}");
    }
}

#[test]
fn a_mistyped_environment_is_the_only_mistake_reported() {
    for line in ["environment = 'dev'", "environment = 1", "enviroment = 'development'"] {
        let found = problems(&format!("{line}\nregistry = 'r'\n{LOCAL}"));
        assert!(found.len() == 1 && found[0].starts_with("etc/t.toml:1: envi"), "{found:?}");
    }
}

#[test]
fn each_identity_mode_demands_its_proof() {
    let cases = [
        ("", "identity.mode: must be one of jwt, mtls, trusted_headers, local"),
        ("mode = 'jwt'\nissuer = 'i'", "missing key `audience`"),
        ("mode = 'jwt'\nissuer = 'i'\naudience = 'a'", "either `jwks_url` or `jwks_file`"),
        ("mode = 'mtls'", "client_ca_file"),
        ("mode = 'trusted_headers'", "`enforcer_uri` or `secret_env`"),
    ];
    for (identity, expected) in cases {
        let found = problems(&format!("{MINIMAL}[identity]\n{identity}"));
        assert!(found.len() == 1 && found[0].contains(expected), "{found:?}");
    }
}

#[test]
fn a_previous_key_alone_is_refused_rather_than_ignored() {
    let found = problems(&format!("{MINIMAL}{LOCAL}[credentials]\nprevious_key_env = 'OLD'"));
    assert!(found.len() == 1 && found[0].contains("needs `key_env`"), "{found:?}");
}

#[test]
fn a_client_certificate_needs_its_key() {
    for service in ["opa", "firewall"] {
        let table = format!("[{service}]\nurl = 'https://h/'\ntls.cert_file = 'c'");
        let found = problems(&format!("{MINIMAL}{LOCAL}{table}"));
        assert!(found.len() == 1 && found[0].contains("go together"), "{found:?}");
    }
}

#[test]
fn a_misplaced_secret_is_never_quoted() {
    let text =
        "[firewall]\nurl = 'http://u:hunter2@h/'\ntoken_env = 'hunter2!'\ntimeout_ms = 'hunter2'";
    let found = problems(&format!("{MINIMAL}{LOCAL}{text}"));
    assert!(found.len() == 3 && !found.concat().contains("hunter2"), "{found:?}");
}
