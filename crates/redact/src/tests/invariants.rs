//! Properties that hold for every input.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use data_encoding::HEXLOWER;
use granit_parser::{Event, Parser};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use proptest::prelude::*;
use serde_json::json;
use toolshed_testing::{any_json, for_all, test};

use super::*;

const SECRET: &str = "Zq7kVx9wPl3mN8rT5yB2";

fn any_fragments() -> impl Strategy<Value = String> {
    let fragments = "password~token~\"~'~:~: ~=~ ~  ~\\~\n~\n  ~- ~\\n~\\u00e9~é~{~}~[~]~(~)~,~|~<~>~#~1~\
        name~value~://~@~Bearer~kind: Secret~data~Zq7kVx9wPl3mN8rT5yB2";
    let fragment = prop::sample::select(fragments.split('~').collect::<Vec<_>>());
    prop::collection::vec(fragment, 0..100).prop_map(|fragments| fragments.concat())
}

/// The events of a YAML document, with the marker and `SECRET` made equal in scalars and comments.
fn read_yaml_structure(text: &str) -> Vec<String> {
    let describe = |event: Event| match event {
        Event::Scalar { value, .. } if value.contains(MARKER) => value.replace(MARKER, SECRET),
        Event::Scalar { value, .. } if value.contains(SECRET) => value.into_owned(),
        other => format!("{other:?}").replace(MARKER, SECRET),
    };
    Parser::new_from_str(text).map(|event| describe(event.unwrap().0)).collect()
}

#[test]
fn text_keeps_its_lines_and_what_surrounds_each_marker() {
    for_all(any_fragments(), |text| {
        let Some(redacted) = redact_text(&text) else { return };
        assert_eq!(redacted.matches('\n').count(), text.matches('\n').count());
        let [text, redacted] = [text, redacted].map(|text| text.replace(['"', '\'', '\\'], ""));
        redacted.split(MARKER).fold(text.as_str(), |rest, kept| rest.split_once(kept).unwrap().1);
    });
}

#[test]
fn a_json_string_is_redacted_as_its_text_is() {
    for_all(any_fragments(), |text| {
        let expected = redact_text(&text).map(|text| json!([1, text, "end"]).to_string());
        assert_eq!(redact_json_text(&json!([1, text, "end"]).to_string()), expected);
    });
}

#[test]
fn other_json_values_stay_byte_for_byte() {
    for_all(any_json(), |value| {
        let around = |secret| format!(r#"[{value:#}, {{"password":"{secret}"}} ,{value}]"#);
        assert_eq!(redact_json_text(&around(SECRET)), Some(around(MARKER)));
        assert_eq!(redact_text(&around(SECRET)), Some(around(MARKER)));
    });
}

#[test]
fn yaml_keeps_its_structure() {
    let entries = vec![
        "a: §",
        "b: § and \"more\"",
        "c: x § # §",
        "d: [1, §, x§]",
        "e: {url: a://b:§@c, n: 1.0}",
        "f: '§'",
        "g: |\n  §\n  x",
        "h:\n- §\n- true",
        "§: null",
        "i: &a §",
        "password: §",
    ];
    let secrets = KnownSecrets::new([SECRET]).unwrap();
    let redactor = Redactor { fields: &FieldRules::default(), secrets: &secrets };
    for_all(prop::sample::subsequence(entries, 1..6).prop_shuffle(), |entries| {
        let source = format!("version: 1\n{}\n", entries.join("\n")).replace('§', SECRET);
        let redacted = redactor.text(&source).unwrap();
        assert!(!redacted.contains(SECRET), "{redacted}");
        assert_eq!(read_yaml_structure(&redacted), read_yaml_structure(&source), "{redacted}");
    });
}

#[test]
fn no_encoding_of_a_known_secret_survives() {
    for_all(("[a-z]{3}[ -~é😀]{6,12}[0-9]", "[a-z]{0,2}"), |(secret, user)| {
        let secrets = KnownSecrets::new([secret.as_str()]).unwrap();
        let encoded = utf8_percent_encode(&secret, NON_ALPHANUMERIC).to_string();
        let basic = format!("{user}:{secret}");
        for spelling in [
            secret.clone(),
            quoted(&quoted(&secret).replace('é', r"\u00E9").replace('/', r"\/")),
            encoded.replace("%20", "+").replace("%C3%A9", "%c3%a9"),
            encoded,
            secret.replace('&', "&amp;").replace('/', "&#x2F;").replace('+', "&#43;"),
            HEXLOWER.encode(secret.as_bytes()),
            STANDARD.encode(&basic),
            URL_SAFE_NO_PAD.encode(basic + "!"),
        ] {
            let source = json!({ &spelling: [format!("a {spelling} b")] }).to_string();
            let redacted = redact_json(&source, &FieldRules::default(), &secrets).unwrap();
            assert_eq!(redacted.matches(MARKER).count(), 2, "{redacted}");
            assert!(!Json::parse(&redacted).unwrap().any_text(&|text| text.contains(&spelling)));
        }
    });
}

#[test]
fn a_wrapped_known_secret_is_removed_from_each_line() {
    let secrets = KnownSecrets::new([SECRET]).unwrap();
    for_all(
        ("[a-z]{0,80}", 16..80_usize, "\r?\n {0,4}", any::<bool>()),
        |(before, width, line_break, encodes)| {
            let plain = format!("{before}{SECRET}!");
            let unwrapped = if encodes { STANDARD.encode(plain) } else { plain };
            let lines: Vec<_> =
                unwrapped.as_bytes().chunks(width).map(String::from_utf8_lossy).collect();
            let source = quoted(&lines.join(&line_break));
            let redacted = redact_json(&source, &FieldRules::default(), &secrets).unwrap();
            let redacted = Json::parse(&redacted).unwrap().as_str().unwrap().replace(MARKER, "");
            assert_eq!(redacted.matches('\n').count() + 1, lines.len());
            let kept_count = redacted.split_whitespace().map(str::len).sum::<usize>();
            assert!(unwrapped.len() - kept_count >= SECRET.len(), "{redacted}");
        },
    );
}

/// A quadratic scan would take 8 times as long for one text as for its 8 parts.
#[cfg(not(target_os = "unknown"))]
#[test]
fn time_is_linear_on_hostile_input() {
    let units = [
        "pwd=",
        "token=\"a ",
        "a://b:",
        "secret:\n ",
        "kind: Secret\n",
        "\"kind\":\"Secret\",",
        "password,a\n",
        "|token",
        "<th>token</th>",
        "PRIVATE KEY-----BEGIN ",
        "-eyJ",
        "sk-",
        " -p",
        "name: token\n",
        "\\\\key",
        "(password) values\n",
        "cookie: a=",
        "{\"token\":{",
        "password: Zq7kVx9w\n",
        "token  a\n",
        "jwt.sign((",
        "\ndef test_a(): pwd='ab12cd'",
    ];
    let measure = |text: &str, repeat_count: usize| {
        let start = std::time::Instant::now();
        (0..repeat_count).for_each(|_| drop(redact_text(text)));
        start.elapsed()
    };
    for unit in units {
        let [short, long] = [1 << 10, 8 << 10].map(|length| unit.repeat(length / unit.len()));
        // Another process may interrupt one measurement, but hardly eight.
        assert!((0..8).any(|_| measure(&long, 1) < measure(&short, 8) * 4), "{unit}");
    }
}
