//! What must be removed.

use base64::prelude::{BASE64_STANDARD, Engine};
use toolshed_testing::test;

use super::*;

/// Checks each form with secrets of several styles in place of `§`.
fn check_forms(forms: &[&str]) {
    let secrets =
        ["Zq7kVx9wPl3mN8rT5yB2", "9fceb02d41a7c3e85b60d1f4", "Maple2031!", "k#9Lp!2x&Qz$7"];
    check(forms.iter().flat_map(|form| secrets.map(|secret| form.replace('§', secret))));
}

#[test]
fn credential_fields_are_redacted_in_any_style() {
    let names = "password db_password PGPASSWORD dbPass user.passwd X-Api-Key apikey APIKeys \
        Authorization Set-Cookie client_secret token accessToken refresh_tokens AWS_SECRET_ACCESS_KEY \
        private_key_pem credentials passphrase password2 SecretString secret_key_base pwd";
    check(names.split(' ').map(|name| format!(r#"[{{"a": {{"{name}" : "«x9\"Kq2»", "b": 2}}}}]"#)));
}

#[test]
fn every_kind_of_json_value_is_redacted() {
    check([
        r#"{"password": ‹1234›, "after": 1.10}"#,
        r#"{"password": "«correct horse»", "api_key": "«hunter2»", "token": "«my-secret»"}"#,
        r#"{"passwords": ["«swordfish»", ‹4815›, null, {"db": "«hunter2»"}], "d": "e"}"#,
        r#"{"password": {"type": "string", "value": "«x»"}}"#,
        r#"{"p\u0061ssword": "«x»", "é": "\ud83d\ude00"}"#,
        r#"[{"name": "DB_PASSWORD", "value": "«x»"}, {"name": "HOST", "value": "db"}]"#,
        r#"[{"Value": "db", "Key": "HOST"}, {"Value": "«x}»", "Key": "api-key"}]"#,
        r#"{"Authorization": "Bearer «x9Kq2b»", "Set-Cookie": "id=«abc»; Path=/a"}"#,
        r#"{"columns": ["id", "password"], "rows": [[1, "«hunter2»"]]}"#,
    ]);
}

#[test]
fn secrets_in_code_are_redacted() {
    check_forms(&[
        "password: str = \"«§»\"",
        "os.environ['API_KEY'] = '«§»'",
        "const TOKEN: &str = \"«§»\";",
        "{'api_key': '«§»', 'id': 1}",
        "getConnection(url, \"app\", \"«§»\")",
        "jwt.sign({ id: 1, role }, \"«§»\")",
        "#define WIFI_PASSWORD \"«§»\"",
        "source.setPassword(\"«§»\");",
        "get(url, auth=(\"app\", \"«§»\"))",
        "const secret = process.env.SECRET || '«§»';",
        "\u{feff}PaSsWoRd = \"«§»\" # é",
    ]);
}

#[test]
fn realistic_secrets_in_tests_are_redacted() {
    check_forms(&[
        "\ndef test_login():\n    password = \"«§»\"",
        "\ndef test_login():\n    write(\"A=1\\nDB_PASSWORD=«§»\\n\")",
    ]);
    check([
        "\ndef test_login():\n    set(\"Authorization\", \"Basic «dGVzdDpNYXBsZTIwMzEh»\")",
        "password = \"«swordfish»\"\ndef test_login():",
        "\ndef test_login():\n    pass\nDB_PASSWORD=«swordfish»",
    ]);
}

#[test]
fn secrets_in_commands_are_redacted() {
    check_forms(&[
        "deploy --password «§» --force",
        "curl -u app:«§» https://example.com",
        "[\"login\", \"--token\", \"«§»\"]",
        "run([\"login\", \"--token\", \"«§»\"])",
        "curl -H 'X-Api-Key: «§»' --password=«§» -v",
        "htpasswd -b users.txt app «§»",
        "The password for staging is «§».",
        "mysql -u app -p«§» shop",
        "PGPASSWORD=«§» psql -h db",
        "ConvertTo-SecureString \"«§»\" -AsPlainText -Force",
        "$password = ConvertTo-SecureString -String '«§»' -AsPlainText",
        "curl -d password=«§»&grant_type=password",
    ]);
}

#[test]
fn secrets_in_configuration_are_redacted() {
    check_forms(&[
        "HOME=/root\nDB_PASSWORD=«§»\nexport API_KEY=\"«§»\"\nA_TOKEN=«§» B=1",
        "db:\n  password: ‹§› # note\n  env:\n  - name: API_TOKEN\n    value: ‹§›\n",
        "password: |\n  «§»\n  «§»\nuser: app\n",
        "<password>«§»</password><add key=\"ApiKey\" value=\"«§»\"/>",
        "CREATE ROLE app WITH PASSWORD '«§»';",
        "INSERT INTO users (id, password) VALUES (1, '«§»'), (2, '«§»');",
        "Server=db;Password=«§»;Database=app",
        "GET / HTTP/1.1\nAuthorization: Bearer «§»\nCookie: a=«§»; c=«§»\nAccept: */*",
        "A 5\" reply:\n```json\n{\"token\": \"«§»\", \"token\": \"«§»\"}\n```",
        "{\"id\": 1, \"password\": \"«§»",
        "Secret Access Key: ‹§›",
    ]);
    check([
        "JWT_SECRET=«mapleRiverFalcon»",
        "DB_PASSWORD=«two words»\nA_PASSWORD=«swordfish»",
        "db:\n  password: ‹swordfish›\n  token: ‹maple-river-falcon-copper›",
        "postgres://app:«p@ss1word»@db:5432/app and redis://:«Zq7/kV#x9»@cache",
        "https://example.com/?a=1&access_token=«Zq7kVx9w»&page_token=y&sig=«Zq7%2BkVx9w»#top",
    ]);
}

#[test]
fn columns_of_secrets_are_redacted() {
    check_forms(&[
        "| user | password |\n|---|---|\n| ann | «§» |\n| bob | «§» |\n\nEnd",
        "id,password,role\n1,«§»,admin\n2,\"«§»\",guest",
        " id | password\n----+----------\n  1 | «§»\n(1 row)",
        "password | «§»\ntoken    | «§»",
        "NAME   TOKEN   AGE\nweb    «§»   4d",
    ]);
}

#[test]
fn framing_by_tools_hides_nothing() {
    check_forms(&[
        "@@ -1 +1 @@\n-  password: «§»\n+  password: «§»",
        "a/b.yaml:14:  password: «§»\na/b.yaml-15-  user: app",
        "    12\t  password: ‹§›\n    13\t  user: app",
        "Lines 3 and 4\n3: secret: |\n4:   «§»",
    ]);
}

#[test]
fn every_value_of_a_kubernetes_secret_is_redacted() {
    check([
        r#"{"data": {"a": "«YQ==»"}, "kind": "Secret", "stringData": {"b": "«b»"}, "type": "x"}"#,
        r#"{"kind": "SecretList", "items": [{"metadata": {"name": "a"}, "data": {"a": "«YQ==»"}}]}"#,
        "data:\n  a: ‹YQ==›\nkind: Secret\nstringData:\n  b: |\n    «one»\n    «two»\n---\ndata:\n  a: b",
        "items:\n- data:\n    a: b\n  kind: ConfigMap\n- data:\n    a: ‹YQ==›\n  kind: Secret\n- data:\n    a: b",
        "@@ -1 +1 @@\n kind: Secret\n data:\n-  a: «YQ==»\n+  a: «Yg==»",
        "Applied {\"data\":{\"a\":\"«YQ==»\",\"b\":\"«Yg==»\"},\"kind\":\"Secret\"} today",
        "users:\n- user:\n    client-key-data: ‹Zq7kVx9wPl3mN8rT5yB2›\n    client-certificate-data: Zq7kVx9wPl3mN8rT5yB2",
    ]);
}

#[test]
fn base64_content_is_wrapped_as_it_was() {
    let reply = |text: &str| {
        let encoded = BASE64_STANDARD.encode(text).into_bytes();
        let lines: Vec<_> = encoded.chunks(16).map(String::from_utf8_lossy).collect();
        format!(r#"{{"encoding": "base64", "content": "{}\n"}}"#, lines.join(r"\n"))
    };
    let expected = reply(&format!("DB_PASSWORD={MARKER}"));
    assert_eq!(redact_json_text(&reply("DB_PASSWORD=hunter2")), Some(expected));
}

#[test]
fn well_known_tokens_are_redacted() {
    let body = "a1B2".repeat(10);
    let prefixes = "ghp_ github_pat_ glpat- xoxb- sk_live_ sk- sk-ant-api03- AIza hf_ npm_";
    check(prefixes.split(' ').map(|prefix| format!("é\n«{prefix}{body}», ok")));
    check([format!("«AKIA{}»", "A2".repeat(8)), format!("«eyJ{body}.eyJ{body}.{body}». Next")]);
}

#[test]
fn private_keys_are_redacted_even_when_cut_short() {
    let [begin, end] = ["BEGIN", "END"].map(|edge| format!("-----{edge} RSA PRIVATE KEY-----"));
    let line = "MIIE/b+9".repeat(8);
    check([
        format!("key\n«{begin}\n{line}\nAb==\n{end}»\nafter"),
        format!(
            "«{begin}\nProc-Type: 4,ENCRYPTED\nDEK-Info: AES-128-CBC,0F\n\n{line}\n{line}» (cut)"
        ),
        format!("+{begin}\n+«{line}»\n+«Ab==»\n+{end}"),
        format!("1\t{begin}\n2\t«{line}»\n3\t«Ab==»\n4\t{end}"),
        format!("key = \"{begin}\\n\" +\n  \"«{line}»\\n\" +\n  \"{end}\""),
    ]);
}

#[test]
fn a_tool_adds_and_exempts_fields_but_never_a_known_secret() {
    let fields = FieldRules { add: vec!["card_pin".into()], exempt: vec!["share-token".into()] };
    let secrets = KnownSecrets::new(["4815162342"]).unwrap();
    let (source, expected) = split_case(
        r#"{"cardPin": ‹1›, "log": "CARD_PIN=«2»", "shareToken": "a «4815162342»", "n": ‹4815162342.0›}"#,
    );
    assert_eq!(redact_json(&source, &fields, &secrets), expected);
}

#[test]
fn redacted_keys_stay_distinct() {
    let secrets = KnownSecrets::new(["first1", "second2"]).unwrap();
    let source = format!(r#"{{"first1": 1, "s\u0065cond2": 2, "{MARKER}#2": 3}}"#);
    let expected = format!(r#"{{"{MARKER}": 1, "{MARKER}#3": 2, "{MARKER}#2": 3}}"#);
    assert_eq!(redact_json(&source, &FieldRules::default(), &secrets), Some(expected));
}
