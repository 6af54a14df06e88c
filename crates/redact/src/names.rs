//! What a name says about its value. A name is read from its end, so `db_password` announces a
//! credential and `password_policy` does not.

use serde::Deserialize;

use crate::slices::{is_one_of, strip_suffix_ignore_case, suffix_while};
use crate::words::split_words;

/// A tool's own field names, matched in any key style.
#[derive(Clone, Debug, Default, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct FieldRules {
    /// Additional field names whose values are redacted.
    pub add: Vec<String>,
    /// Field names that do not cause their values to be redacted.
    pub exempt: Vec<String>,
}

/// From the weakest evidence to the strongest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum NameKind {
    /// Mostly used for other things: `PROJECT_KEY`, `auth`, `showPassword`.
    Weak,
    /// Often used for other things: `token`, `pass`, `cookie`.
    Ambiguous,
    /// A generated credential: `api_key`, `client_secret`, `access_token`.
    Credential,
    /// A credential that a person may have chosen, and which may therefore be a word.
    Password,
    /// A field that the tool's `redact.add` lists.
    Configured,
}

#[rustfmt::skip]
const CREDENTIAL_KEYS: &[&str] = &[
    "api", "access", "secret", "private", "priv", "signing", "encryption", "decryption", "master",
    "auth", "license", "account", "shared", "subscription", "app", "application", "hmac", "role",
    "admin", "consumer", "client", "session", "jwt", "crypto", "deploy",
];
#[rustfmt::skip]
const SERVICE_KEYS: &[&str] = &[
    "aws", "azure", "google", "maps", "stripe", "openai", "anthropic", "sendgrid", "mailgun", "aes",
    "ssh", "tls", "service", "server", "storage", "write", "webhook", "integration", "routing",
    "recovery", "unseal", "cipher", "enc", "sign", "security", "developer",
];
#[rustfmt::skip]
const PUBLIC_KEYS: &[&str] = &[
    "public", "pub", "publishable", "site", "cache", "idempotency", "partition", "object", "gpg",
];
#[rustfmt::skip]
const CREDENTIAL_TOKENS: &[&str] = &[
    "access", "refresh", "auth", "api", "bearer", "session", "secret", "private", "security", "bot",
    "oauth", "id", "personal", "admin", "github", "gitlab", "slack", "vault", "npm",
];
/// Cursors, counts, identifiers of documents, and the tokens of parsers and language models.
#[rustfmt::skip]
const ORDINARY_TOKENS: &[&str] = &[
    "page", "paging", "pagination", "next", "prev", "previous", "continuation", "continue",
    "cursor", "sync", "delta", "resume", "resumption", "scroll", "forward", "backward", "start",
    "starting", "progress", "idempotency", "cancellation", "change", "request", "max", "min", "num",
    "total", "input", "output", "prompt", "completion", "cached", "reasoning", "per", "bos", "eos",
    "pad", "unk", "sep", "cls", "mask", "stop", "special", "design", "skip", "file", "folder",
    "doc", "document", "node", "obj", "sheet", "spreadsheet", "wiki", "parent", "image", "lock",
    "sequence", "concurrency", "marker", "base", "quote", "key", "publickey",
];
/// First words that turn a name into a label, a flag or a reference: `showPassword`.
#[rustfmt::skip]
const DEMOTING_PREFIXES: &[&str] = &[
    "show", "hide", "forgot", "has", "is", "use", "enable", "disable", "require", "allow", "err",
    "error", "invalid", "missing", "label", "msg", "existing", "enter",
];
/// Last words that do not change what a name stands for: `SECRET_KEY_BASE`, `password_prod`.
#[rustfmt::skip]
const NEUTRAL_SUFFIXES: &[&str] = &[
    "value", "val", "plain", "plaintext", "text", "raw", "base", "b", "hex", "pem", "data", "hash",
    "confirm", "confirmation", "string", "str", "header", "prod", "production", "staging", "dev",
    "live", "test", "old", "new", "primary", "secondary", "v",
];

impl FieldRules {
    pub(super) fn classify_name(&self, name: &str) -> Option<NameKind> {
        if self.add.iter().any(|added| is_same_name(added, name)) {
            return Some(NameKind::Configured);
        }
        classify_built_in(name).filter(|_| !self.exempts(name))
    }

    /// A URL's query has credentials of its own, in signed links.
    pub(super) fn classify_query_parameter(&self, name: &str) -> Option<NameKind> {
        let is_signed = is_one_of(name, &["sig", "signature"]) || name.ends_with("-Signature");
        match self.classify_name(name) {
            None if self.exempts(name) => None,
            None if is_signed => Some(NameKind::Ambiguous),
            None if name.eq_ignore_ascii_case("key") => Some(NameKind::Weak),
            // This holds the id of a key, and the date and region of a signature.
            Some(_) if name.ends_with("-Credential") => None,
            kind => kind,
        }
    }

    pub(super) fn exempts(&self, name: &str) -> bool {
        self.exempt.iter().any(|exempt| is_same_name(exempt, name))
    }
}

/// Whether this field names its sibling, as in `{"name": "DB_PASSWORD", "value": "…"}`.
pub(super) fn is_label_field(name: &str) -> bool {
    is_one_of(name, &["name", "key", "header", "ParameterKey", "OptionName", "variable", "field"])
}

pub(super) fn is_value_field(name: &str) -> bool {
    is_one_of(name, &["value", "values", "ParameterValue"])
}

/// Whether a member of an object such as `credentials` describes the credential, and is not it.
pub(super) fn is_metadata_field(name: &str) -> bool {
    #[rustfmt::skip]
    const LAST_WORDS: &[&str] = &[
        "name", "username", "user", "login", "email", "id", "uid", "uuid", "type", "kind", "mode",
        "url", "uri", "host", "hostname", "endpoint", "path", "file", "ref", "arn", "region", "at",
        "version", "namespace", "scope", "scopes", "description", "title", "summary", "format",
        "pattern", "algorithm", "alg", "method", "provider", "fingerprint", "sha", "checksum",
        "integrity", "resolved", "enum", "database", "account", "domain", "tenant",
    ];
    split_words(name).last().is_some_and(|word| is_one_of(word, LAST_WORDS))
}

pub(super) fn is_cookie_name(name: &str) -> bool {
    strip_suffix_ignore_case(name.trim_end_matches(['s', 'S', '2']), "cookie").is_some()
}

pub(super) fn is_same_name(left: &str, right: &str) -> bool {
    normalize_name(left).eq(normalize_name(right))
}

/// Whether `name` ends with `suffix`, in any key style.
pub(super) fn is_name_suffix(name: &str, suffix: &str) -> bool {
    let mut characters = normalize_name(name).rev();
    suffix.len() <= name.len()
        && normalize_name(suffix).rev().all(|each| characters.next() == Some(each))
}

fn normalize_name(name: &str) -> impl DoubleEndedIterator<Item = char> {
    name.chars().filter(|each| each.is_alphanumeric()).flat_map(char::to_lowercase)
}

fn classify_built_in(name: &str) -> Option<NameKind> {
    let name = trim_separators(name);
    let kind = classify_ending(name).or_else(|| {
        let (stem, suffix) = split_last_word(name);
        is_one_of(suffix, NEUTRAL_SUFFIXES).then(|| classify_ending(stem))?
    })?;
    match split_words(name).next() {
        Some("checksum") => None,
        Some(first) if is_one_of(first, DEMOTING_PREFIXES) => Some(NameKind::Weak),
        _ => Some(kind),
    }
}

fn classify_ending(name: &str) -> Option<NameKind> {
    use NameKind::{Ambiguous, Credential, Password, Weak};

    let (singular, is_plural) = match name.strip_suffix(['s', 'S']) {
        Some(singular) if !singular.ends_with(['s', 'S']) => (singular, true),
        _ => (name, false),
    };
    let ends_with = |suffix| strip_suffix_ignore_case(singular, suffix).is_some();
    let last_word_is = |word| split_last_word(singular).1.eq_ignore_ascii_case(word);
    let qualifier = |suffix| strip_suffix_ignore_case(singular, suffix).map(trim_separators);
    // Most names are dismissed by their last three letters.
    match &singular.as_bytes().last_chunk()?.map(|byte| byte | 0x20) {
        b"ord" | b"swd" | b"ort" | b"ase" | b"ode" => {
            let suffixes = ["password", "passwd", "passwort", "passphrase", "passcode"];
            suffixes.into_iter().any(ends_with).then_some(Password)
        }
        b"pwd" => Some(Password),
        b"psk" if last_word_is("psk") => Some(Password),
        b"tpw" | b"dpw" if ends_with("rootpw") || ends_with("bindpw") => Some(Password),
        b"ass" if last_word_is("pass") || ends_with("pass") && is_password_compound(singular) => {
            Some(if is_one_of(singular, &["pass"]) { Ambiguous } else { Password })
        }
        // This one is the name of a Kubernetes Secret.
        b"ret" if ends_with("pullsecret") => None,
        b"ret" if ends_with("secret") => Some(Credential),
        b"ial" if ends_with("credential") => Some(Credential),
        b"red" if last_word_is("cred") => Some(Credential),
        b"ion" if ends_with("authorization") => Some(Credential),
        b"kie" | b"rer" | b"jwt" => {
            ["cookie", "bearer", "jwt"].into_iter().any(ends_with).then_some(Ambiguous)
        }
        b"uth" if last_word_is("auth") => Some(Weak),
        b"ken" => classify_token(qualifier("token")?, is_plural),
        b"key" => classify_key(qualifier("key")?, singular),
        _ => last_word_is("pw").then_some(Ambiguous),
    }
}

/// `storepass` and `PGPASS` are passwords, while `bypass` and `compass` are not.
fn is_password_compound(name: &str) -> bool {
    const QUALIFIERS: &[&str] =
        &["db", "pg", "ssh", "store", "key", "require", "user", "admin", "root", "smtp", "bind"];
    let qualifier = strip_suffix_ignore_case(split_last_word(name).1, "pass");
    qualifier.is_some_and(|qualifier| is_one_of(qualifier, QUALIFIERS))
}

fn classify_token(qualifier: &str, is_plural: bool) -> Option<NameKind> {
    let word = split_last_word(qualifier).1;
    if is_one_of(word, ORDINARY_TOKENS) || strip_suffix_ignore_case(word, "page").is_some() {
        None
    } else if is_one_of(word, CREDENTIAL_TOKENS) {
        Some(NameKind::Credential)
    } else if is_plural || word.eq_ignore_ascii_case("client") {
        Some(NameKind::Weak)
    } else {
        Some(NameKind::Ambiguous)
    }
}

fn classify_key(qualifier: &str, name: &str) -> Option<NameKind> {
    let word = split_last_word(qualifier).1;
    if word.is_empty() || is_one_of(word, PUBLIC_KEYS) {
        return None;
    }
    if CREDENTIAL_KEYS.iter().any(|suffix| strip_suffix_ignore_case(word, suffix).is_some()) {
        return Some(NameKind::Credential);
    }
    (name.ends_with("_KEY") || is_one_of(word, SERVICE_KEYS)).then_some(NameKind::Weak)
}

/// `dbPass` and `DB_PASS` both give `db` and `pass`, in their own letter case.
fn split_last_word(name: &str) -> (&str, &str) {
    let lowercase = suffix_while(name, |byte| byte.is_ascii_lowercase());
    let rest = name.strip_suffix(lowercase).unwrap_or_default();
    let capitals = suffix_while(rest, |byte| byte.is_ascii_uppercase()).len();
    let length = if lowercase.is_empty() { capitals } else { lowercase.len() + capitals.min(1) };
    let (stem, word) = name.split_at_checked(name.len() - length).unwrap_or_default();
    (trim_separators(stem), word)
}

/// Without the separators and digits at its end.
fn trim_separators(name: &str) -> &str {
    let separators = suffix_while(name, |byte| byte.is_ascii() && !byte.is_ascii_alphabetic());
    name.get(..name.len() - separators.len()).unwrap_or_default()
}
