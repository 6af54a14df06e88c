//! Bearer tokens, and asking for one: by client credentials (RFC 6749) or exchange (RFC 8693).

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use secrecy::SecretString;
use toolshed_mcp::json::{Json, MAX_DEPTH};
use toolshed_policy::caller::Caller;
use toolshed_registry::model::OAuth;
use url::form_urlencoded::{Serializer, byte_serialize};

const EXCHANGE_GRANT: &str = "urn:ietf:params:oauth:grant-type:token-exchange";
const ACCESS_TOKEN: &str = "urn:ietf:params:oauth:token-type:access_token";
/// For a server that does not say.
const ASSUMED_LIFETIME: Duration = Duration::from_secs(300);
const MAX_LIFETIME: Duration = Duration::from_secs(86_400);
const MAX_MARGIN: Duration = Duration::from_secs(30);

pub(crate) struct Token {
    pub value: SecretString,
    /// How long to use it, which ends a little before it expires.
    pub lifetime: Duration,
}

/// The form to post. With a user's token it asks for an exchange.
pub(crate) fn request(settings: &OAuth, subject_token: Option<&str>) -> String {
    let fields = [
        ("grant_type", Some(subject_token.map_or("client_credentials", |_| EXCHANGE_GRANT))),
        ("subject_token", subject_token),
        ("subject_token_type", subject_token.and(Some(ACCESS_TOKEN))),
        ("scope", settings.scope.as_deref()),
        ("audience", settings.audience.as_deref()),
        ("resource", settings.resource.as_deref()),
    ];
    let given = fields.into_iter().filter_map(|(name, value)| Some((name, value?)));
    Serializer::new(String::new()).extend_pairs(given).finish()
}

/// What follows `Basic`. OAuth wants both halves form-encoded first.
pub(crate) fn basic_login(client_id: &str, secret: &str) -> String {
    let [id, secret]: [String; 2] =
        [client_id, secret].map(|half| byte_serialize(half.as_bytes()).collect());
    BASE64_STANDARD.encode(format!("{id}:{secret}"))
}

/// Who may share an exchanged token: one user, through one agent, with the same rights.
pub(crate) fn holder(caller: &Caller) -> Option<String> {
    let Caller { agent, user, groups, scopes, .. } = caller;
    Some(toolshed_mcp::digest::of_value(&(user.as_ref()?, agent, groups, scopes)))
}

impl Token {
    pub(crate) fn read(reply: &[u8]) -> Option<Self> {
        let reply = Json::parse_bytes(reply, MAX_DEPTH).ok()?;
        let kind = reply.get("token_type").and_then(Json::as_str);
        kind.is_none_or(|kind| kind.eq_ignore_ascii_case("bearer")).then_some(())?;
        let seconds = reply.get("expires_in").and_then(|seconds| seconds.as_scalar()?.parse().ok());
        let valid_for = seconds.map_or(ASSUMED_LIFETIME, |seconds: f64| {
            Duration::try_from_secs_f64(seconds).unwrap_or_default().min(MAX_LIFETIME)
        });
        Some(Self {
            value: reply.get("access_token")?.as_str().filter(|token| !token.is_empty())?.into(),
            lifetime: valid_for - MAX_MARGIN.min(valid_for / 5),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_is_used_until_just_before_it_expires() {
        let cases = [
            (r#"{"access_token":"t","token_type":"Bearer","expires_in":3600}"#, Some(3570)),
            (r#"{"access_token":"t","expires_in":"10"}"#, Some(8)),
            (r#"{"access_token":"t"}"#, Some(270)),
            (r#"{"access_token":"t","expires_in":-1}"#, Some(0)),
            (r#"{"access_token":"t","token_type":"DPoP"}"#, None),
            (r#"{"access_token":""}"#, None),
        ];
        for (reply, seconds) in cases {
            let token = Token::read(reply.as_bytes());
            assert_eq!(token.map(|token| token.lifetime.as_secs()), seconds, "{reply}");
        }
    }
}
