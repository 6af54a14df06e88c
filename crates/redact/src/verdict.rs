//! Deciding from a name, the syntax around it and its value together whether the value is a secret.

use super::{KnownSecrets, MARKER};
use crate::names::{NameKind, is_cookie_name, is_name_suffix, is_same_name};
use crate::slices::{SAMPLE_BYTES, head, is_one_of, split_while, strip_suffix_ignore_case};
use crate::values::{ValueKind, classify_value, is_reference};

/// How surely the syntax says that the value is data, and that the name is its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Syntax {
    /// A member of parsed JSON.
    Field,
    /// A line of configuration, a header, a URL, an XML element or a table's cell.
    Setting,
    /// A string literal in code.
    Literal,
    /// The value merely follows the name: an argument, prose, or what may be an identifier.
    Adjacent,
}

/// A name that announces a credential, and the syntax that binds it to a value.
#[derive(Clone, Copy)]
pub(super) struct Context<'t> {
    pub name: &'t str,
    pub kind: NameKind,
    pub syntax: Syntax,
}

impl Context<'_> {
    /// The context of a value that only its position marks as a password.
    pub(super) fn unnamed_password(syntax: Syntax) -> Self {
        Self { name: "", kind: NameKind::Password, syntax }
    }

    /// The slices of `value` that are secret. A scheme and the names of cookies are not.
    pub(super) fn find_secrets<'v>(self, value: &'v str, known: &KnownSecrets) -> Vec<&'v str> {
        if self.kind == NameKind::Configured {
            return Vec::from_iter((!value.is_empty() && value != MARKER).then_some(value));
        }
        let is_secret = |kind, value: &str| {
            known.is_weak_secret(value)
                || is_secret(Context { kind, ..self }, value) && !self.repeats_name(value)
        };
        if is_cookie_name(self.name) && is_cookie_list(value) {
            let values = split_cookie_values(value).filter(|value| {
                self.syntax == Syntax::Field
                    || !is_joined_words(value)
                    || known.is_weak_secret(value)
            });
            return values.filter(|value| is_secret(NameKind::Credential, value)).collect();
        }
        // `Bot Token` is a label.
        let is_header = strip_suffix_ignore_case(self.name, "authorization").is_some();
        let is_credentials = |text: &&str| {
            is_header
                || !text.bytes().all(|byte| byte.is_ascii_alphabetic() || byte == b' ')
                || text.len() >= 16 && !text.contains(' ')
        };
        let (kind, value) = match strip_scheme(value).filter(is_credentials) {
            Some(credentials) => (NameKind::Credential, credentials),
            None => (self.kind, value),
        };
        Vec::from_iter(is_secret(kind, value).then_some(value))
    }

    /// Whether a constant's value only spells its name, as in `NAME_ECDHE_PSK = "ecdhe-psk"`.
    fn repeats_name(self, value: &str) -> bool {
        is_same_name(self.name, value)
            || self.syntax != Syntax::Field && is_name_suffix(self.name, value)
    }
}

/// The weaker the name and the syntax are, the more the value itself must look like a secret.
fn is_secret(context: Context, value: &str) -> bool {
    use NameKind::{Ambiguous, Credential, Password};
    use Syntax::{Adjacent, Field, Literal, Setting};

    let name = context.kind;
    match (classify_value(value), context.syntax) {
        // An environment variable holds no label, but a translation's key may be `password`.
        (ValueKind::Label, Setting | Field) if !context.name.contains(char::is_lowercase) => {
            name == Password
                && value.len() >= 6
                && value.contains(char::is_lowercase)
                && !value.contains(' ')
        }
        (ValueKind::NotSecret | ValueKind::Label, _) => false,
        (ValueKind::Random, _) => true,
        // This is the next option of a command.
        (_, Adjacent) if is_option(value) => false,
        (ValueKind::Mixed, Adjacent) => {
            name >= Credential || name == Ambiguous && value.len() >= 10
        }
        (ValueKind::Mixed, _) => name >= Ambiguous,
        (ValueKind::Phrase, Adjacent) if name == Password => value.contains('-'),
        (ValueKind::Phrase, _) if is_passphrase(value) => name >= Ambiguous,
        (_, Adjacent) => false,
        (ValueKind::Phrase, Literal) => name == Password,
        // The last member of an object has no comma to show that it is code.
        (ValueKind::Phrase, Setting) if is_camel_case(context.name) && is_camel_case(value) => {
            name == Password
        }
        (ValueKind::Phrase, _) => name >= Credential,
        (ValueKind::Number, _) => name == Password || name >= Ambiguous && value.len() >= 10,
        (ValueKind::TestValue | ValueKind::Description, Field) => name >= Ambiguous,
        (ValueKind::TestValue, Setting) => name >= Credential,
        (ValueKind::Word, Field) => name >= Credential,
        (ValueKind::Word, Setting) => name == Password && value.len() >= 6,
        (ValueKind::Word, Literal) => {
            name == Password && value.len() >= 8 && !context.name.contains(value)
        }
        (ValueKind::TestValue, Literal) | (ValueKind::Description, Setting | Literal) => false,
    }
}

fn is_camel_case(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_alphabetic())
        && text.contains(char::is_uppercase)
        && text.starts_with(char::is_lowercase)
}

/// `-aes256`, `-Dname=value`.
fn is_option(value: &str) -> bool {
    let name = head(value, SAMPLE_BYTES).strip_prefix('-').and_then(|rest| rest.get(1..));
    name.is_some_and(|name| {
        name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_' | b'='))
    })
}

/// Whether a phrase is neither prose nor an identifier, and too long for the name of a resource.
fn is_passphrase(phrase: &str) -> bool {
    let sample = head(phrase, SAMPLE_BYTES);
    sample.matches('-').count() >= 3 && !sample.starts_with('-') && !sample.contains(['.', '/'])
}

/// The credentials in `Bearer credentials`.
pub(super) fn strip_scheme(value: &str) -> Option<&str> {
    const SCHEMES: &[&str] =
        &["bearer", "basic", "token", "bot", "apikey", "api-key", "negotiate", "ntlm", "ssws"];
    let (scheme, rest) = split_while(head(value, 12), |byte| byte != b' ');
    let credentials = value.get(scheme.len() + 1..).filter(|_| !rest.is_empty())?;
    is_one_of(scheme, SCHEMES).then_some(credentials)
}

/// Whether the value starts like `name=value`, and not like base64 with its padding.
pub(super) fn is_cookie_list(value: &str) -> bool {
    let is_name_byte = |byte: u8| byte.is_ascii_alphanumeric() || b"_-.$".contains(&byte);
    let (name, rest) = split_while(head(value, SAMPLE_BYTES), is_name_byte);
    !name.is_empty() && rest.strip_prefix('=').is_some_and(|rest| !matches!(rest, "" | "="))
}

/// `Rocket_Launcher_0001`, `two+words`: a cookie that holds a preference, and not a session.
fn is_joined_words(value: &str) -> bool {
    let is_word = |word: &str| {
        word.len() <= 12 && word.bytes().skip(1).all(|byte| byte.is_ascii_lowercase())
            || word.len() <= 12 && word.bytes().all(|byte| byte.is_ascii_uppercase())
            || word.len() <= 4 && word.bytes().all(|byte| byte.is_ascii_digit())
    };
    value.contains(['_', '+'])
        && value.split(['_', '+']).all(is_word)
        && classify_value(value) != ValueKind::Random
}

fn split_cookie_values(list: &str) -> impl Iterator<Item = &str> {
    const ATTRIBUTES: &[&str] = &["path", "domain", "expires", "max-age", "samesite", "priority"];
    let pairs = list.split(';').filter_map(|pair| pair.split_once('='));
    let cookies = pairs.filter(|(name, _)| !is_one_of(name.trim(), ATTRIBUTES));
    cookies.map(|(_, value)| value.trim().trim_matches(['"', '\\']))
}

/// Whether a value of a Kubernetes Secret holds data, and is not a template of it.
pub(super) fn is_secret_data(value: &str) -> bool {
    let sample = head(value, SAMPLE_BYTES);
    let is_template = sample.starts_with(['$', '<', '{', '%', '_'])
        && !sample.starts_with("{\"")
        && is_reference(sample)
        && classify_value(sample) == ValueKind::NotSecret;
    !(is_template || sample.contains("{{") || matches!(sample, "" | "..." | "null" | MARKER))
}
