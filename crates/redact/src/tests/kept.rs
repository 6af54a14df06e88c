//! What must arrive unchanged.

use toolshed_testing::test;

use super::*;

#[test]
fn ordinary_fields_are_kept() {
    let names = "next_page_token nextToken NextContinuationToken max_tokens token_count token_type \
        progressToken key public_key secret_name password_policy bypass author monkey secretary \
        file_token CACHE_KEY checksum/secret";
    check(names.split(' ').map(|name| format!(r#"{{"{name}": "a1b2c3d4e5f6a7b8c9d0"}}"#)));
    check([
        r#"{"password": null, "secret": true, "token": "", "api_keys": [], "credentials": {}}"#,
        r#"{"tokens": {"input": 12}, "pass": 7, "auth": "oauth2", "PWD": "/srv"}"#,
        r#"{"properties": {"password": {"type": "string", "minLength": 8}}, "required": ["password"]}"#,
        r#"[{"name": "password"}, {"name": "colour", "value": "red"}]"#,
        r#"{"secret": {"secretName": "tls", "defaultMode": 420}}"#,
        r#"{"credentials": {"username": "worker12", "region": "eu-west-1"}}"#,
        r#"{"kind": "ConfigMap", "data": {"host": "db1.internal"}}"#,
    ]);
}

#[test]
fn labels_versions_and_constants_are_kept() {
    check([
        r#"{"showPassword": "Show password", "password": "Wachtwoord", "newPassword": "Mot de passe"}"#,
        r#"{"password": "密码", "api_key": "Enter your key", "credentials": "include"}"#,
        r#"{"jsonwebtoken": "^9.0.2", "cookie": "~0.7.1", "js-tokens": "npm:tokens@4"}"#,
        r#"{"token": "USDC", "file_token": "doc123"}"#,
        "permissions:\n  id-token: write\nsecrets: inherit\n\"jsonwebtoken\": \"^9.0.2\"",
        "existingSecret: redis-auth\npassword_file: /run/secrets/db\nprivate_key: tls/server.key",
    ]);
}

#[test]
fn code_is_kept() {
    let lines = "\tcount += 1\n".repeat(200);
    check([
        format!("log.Println(\"bad token: \"+err.Error())\n{lines}log.Println(\"done\")"),
        format!("case 'cookie': {{\n{lines}}}"),
    ]);
    check([
        "password: creds?.password",
        "pub const SO_COOKIE: u32 = 57;",
        "if token is not None:",
        "return fmt.Errorf(\"no token: %w\", err)",
        "def login(user, password=None, token=token):\n    password = input(\"Password: \")",
        "password: string;\napi_key: str\nif password == other: self.token = token",
        "const token = process.env.TOKEN\nsecret = os.environ[\"SECRET\"]\ntoken: Option<String>,",
        "self.token = token\ncreds = b64encode(pair)\nlogin(password=getpass())",
        "type={hidden ? \"password\" : \"text\"}",
        "url = \"/login?token=\"+token+\"&next=1\"",
        "let token: cpuid::InitToken = cpuid::init();\nprivate_key: Ed25519PrivateKey",
        "APIKey commoncfg.Secret\nMYSQL_USER=petclinic\nMYSQL_PASSWORD=petclinic",
        "register(self, token, interests)\nt.token=e,t.secret=n[r++];",
        "const PASSWORD_FIELD = \"user.password\"\nlogin(password=\"secret123\")",
    ]);
}

#[test]
fn declarations_and_constants_are_kept() {
    check([
        "SRP_user_pwd *SRP_VBASE_get1_by_user(SRP_VBASE *vb, char *name);",
        "typedef struct XKCPOPSigningKeyStr XKCPOPSigningKey;",
        "#define X_TOPSECRET 0x6bc5\n# define OBJ_challengePassword    OBJ_pkcs9,7L",
        "#define\t\tX_SetAuthorization\t10\n#define\t\tX_SetResolution2\t11",
        "REL_I386_TOKEN = 0x000C,\nUNEXPECTED_TOKEN=0x10100,",
        "Token: '#d0d0d0',",
        "token = 1*tchar",
        "const BAD_TOKEN = /^Unexpected2 '?(.)'?/i",
        "['RC2_KEY', '__darwin_fsfilcnt_t']\n{token: 'PROVIDER_1'}",
        "('http', 'user', 'password', 'localhost:22')",
        "run(['-out', 'key.passwd.pem', '-aes256'])",
        "passValue('string\\u20ac')\nMODULE_PASS(\"pre-link-intrinsic-lowering\", Lowering())",
        "session_key => $hostname,",
        "withCredentials: kEnumerableProperty",
        "def encode(self, private_key: MLDSA44Ed25519PrivateKey, output):",
        "new Response(200, ['Set-Cookie' => $deletion])",
        "document.cookie = \"tabstyle=\" + name;",
        "[('authtoken', '0001_initial')]",
        "#define LN_kx_ecdhe_psk \"kx-ecdhe-psk\"",
        "alias wpwd='wp widget delete'",
        "/token=myToken&user=myUser&message=test1",
    ]);
}

#[test]
fn documentation_and_plain_cookies_are_kept() {
    check([
        "Pass `-Dpamconfdir=no` to meson",
        "--- PASS: TestParse2/v1_header (0.00s)\n4   PASS   repo-rename-transfer-owner.txtar",
        "msgstr \"Token uwierzytelniający\"",
        "oauth_token: yyyyyyyyyyyyyyyyyyyy",
        "expectedAuth: `basic realm=\"Restricted\"`,",
        "# pass to modnames2paths:",
        " * @BAG_SECRET: PKCS-12 bag with keys.",
        "| a | b |\n|---|---|\n| ls | list |\n| gs | get secret |\n| gd | kubectl get deployment |",
        "Cookie: part=Garden_Shovel_0001; note=Just+three+words",
        "Set-Cookie: CUSTOMER=ROAD_RUNNER_FAN; path=/",
        "add_header(\"Cookie2\", '$Version=\"1\"')",
    ]);
}

#[test]
fn made_up_credentials_in_tests_are_kept() {
    let starts =
        ["def test_login():", "func TestLogin(t *testing.T) {", "it('logs in', () => {", "/// ```"];
    let lines = [
        "password = \"doesnotexist\"",
        "password = \"MyP@ssword1!\"",
        "connect(\"https://ann:opensesame@localhost\")",
        "get(\"/?access_token=ghi789\")",
        "set(\"Authorization\", \"Basic dXNlcjpwYXNz\")",
        "write(\"host:\\n  oauth_token: abc123\\n\")",
        "token = \"0123456789abcdefghij\"",
    ];
    check(starts.iter().flat_map(|start| lines.map(|line| format!("\n{start}\n    {line}"))));
}

#[test]
fn references_and_placeholders_are_kept() {
    check([
        "postgresql://app:${DB_PASSWORD:?required}@db/app",
        "PASSWORD=${PASSWORD}\nTOKEN=\nAuthorization: Bearer <token>\nAPI_KEY=your-api-key",
        "password: {{ .Values.password | quote }}\ntoken: ${{ secrets.GITHUB_TOKEN }}",
        "deploy --password <password> --token $TOKEN --secret ******** --api-key=sk-xxxxxxxx",
        "kind: Secret\ndata:\n  url: {{ .Values.url | b64enc }}\n  empty: \"\"",
        "password=[REDACTED:toolshed] {\"token\": \"[REDACTED:toolshed]\"}",
    ]);
}

#[test]
fn prose_and_identifiers_are_kept() {
    check([
        "Token: 2048 used\nIssue key: OPS-1",
        "Invalid token: expired. Password: must be longer.",
        "https://example.com/users?$skiptoken=abc",
        "https://example.com:8443/a@b?key=PROJ-1 task-0123456789abcdef0123456789",
        "550e8400-e29b-41d4-a716-446655440000 da39a3ee5e6b4b0d3255bfef95601890afd80709",
        "docker run -p 8080:80 -u 1000:1000 web && mysql -p shop2024",
    ]);
}

#[test]
fn base64_that_holds_a_prefix_is_kept() {
    let image = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAAB";
    let tokens = [
        "eyJhbGciOiJIUzI1NiJ9".to_owned(),
        format!("AKIA{}", "Q7".repeat(8)),
        format!("AIza{}", "x9Z".repeat(12)),
    ];
    check(
        tokens
            .iter()
            .map(|token| format!("data:image/png;base64,{image}+{token}/AAAASUVORK5CYII=")),
    );
}

#[test]
fn code_that_handles_private_keys_is_kept() {
    let [begin, end] = ["BEGIN", "END"].map(|edge| format!("-----{edge} PRIVATE KEY-----"));
    check([format!(
        "if line == '{begin}':\n    readTheNextLineOfThisPrivateKeyFile()\nelif line == '{end}':"
    )]);
}

#[test]
fn a_weak_credential_is_removed_only_under_a_name() {
    for weak in ["test", "postgres", "1234", "ab1"] {
        let secrets = KnownSecrets::new([weak]).unwrap();
        let (source, expected) =
            split_case(&format!(r#"["py{weak} {weak}", "Authorization: Bearer «{weak}» x"]"#));
        assert!(secrets.has_weak_secret());
        assert_eq!(redact_json(&source, &FieldRules::default(), &secrets), expected);
    }
    assert!(!KnownSecrets::new(["hunter22"]).unwrap().has_weak_secret());
}

#[test]
fn configuration_may_refer_to_a_credential_but_not_hold_one() {
    assert!(holds_credential("https://example.com/a?b=1&access_token=abc"));
    assert!(!holds_credential("/a?token={token}&page_token=abc"));
    assert!(header_holds_credential("X-Api-Key", "abc"));
    assert!(!header_holds_credential("X-Tenant", "abc"));
}
