//! Who may do what on the admin listener, and which requests reach it at all.

use toolshed_config::document::Endpoint;
use toolshed_config::settings::{AdminJwt, Environment, Identity};
use toolshed_mcp::json::Json;
use toolshed_policy::claims::{find_claim, get_user, has_groups_overage};
use url::{Host, Url};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Person {
    pub name: String,
    pub role: Role,
    /// Whether the token is a browser session's, which is valid only for the console.
    pub is_console_session: bool,
    /// When the proof of who this is runs out.
    pub until_ms: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Role {
    /// Holds the credential in `state_dir`. Nobody has verified this person's name.
    Operator,
    Approver,
    /// Verified, and outside the approvers' group.
    User,
    /// Verified by a token that omits the groups because there are too many.
    UserWithUnknownGroups,
}

impl Person {
    /// Reads the claims of a token whose signature, issuer, audience and times have been verified.
    /// Returns `None` for a token that an agent may hold, and for one that names no person.
    pub(crate) fn from_claims(
        claims: &Json,
        settings: &AdminJwt,
        agents: &Identity,
    ) -> Option<Self> {
        let has_value = |claim: &str, expected: &str| {
            let value = find_claim(claims, claim);
            let listed = value.and_then(Json::as_array).unwrap_or_default();
            listed.iter().chain(value).any(|item| item.as_str() == Some(expected))
        };
        if agents.audience().is_some_and(|audience| has_value("aud", audience)) {
            return None;
        }
        let user_claim = settings.user_claim.as_deref().or(agents.get_user_claim());
        let name = get_user(claims, user_claim).ok()?.filter(|name| !name.is_empty())?;
        let groups_claim = settings.groups_claim.as_deref().unwrap_or("groups");
        let role = if has_groups_overage(claims, groups_claim) {
            Role::UserWithUnknownGroups
        } else if has_value(groups_claim, &settings.approver_group) {
            Role::Approver
        } else {
            Role::User
        };
        let expiry: f64 = claims.get("exp")?.as_number()?.parse().ok()?;
        let until_ms = (expiry * 1000.0) as u64;
        Some(Self { name: name.to_owned(), role, is_console_session: false, until_ms })
    }

    /// Checks that this person may list requests, deny them and use the console.
    pub(crate) fn check_may_review(&self) -> Result<(), &'static str> {
        match self.role {
            Role::Operator | Role::Approver => Ok(()),
            Role::User => Err("you are not in the approvers' group"),
            Role::UserWithUnknownGroups => Err(
                "your token has a groups overage marker, so it does not show that you are in the \
                 approvers' group",
            ),
        }
    }

    /// An agent that runs as the gateway's OS user can read the operator's token.
    pub(crate) fn check_may_approve(&self, environment: Environment) -> Result<(), &'static str> {
        if self.role == Role::Operator && environment == Environment::Production {
            return Err("in production, only a named approver can approve: \
                        add `[admin.approvers]` or `[admin.jwt]` to the settings");
        }
        self.check_may_review()
    }

    /// Whose personal credentials this person changes, having named the user `asserted`, or none.
    pub(crate) fn credential_owner<'a>(
        &'a self,
        asserted: Option<&'a str>,
        environment: Environment,
    ) -> Result<&'a str, &'static str> {
        let named = asserted.unwrap_or(&self.name);
        let is_operator = self.role == Role::Operator;
        if self.is_console_session || (is_operator && environment == Environment::Production) {
            return Err("the user must be verified: put your own token in TOOLSHED_ADMIN_TOKEN");
        }
        if !is_operator && named != self.name {
            return Err("you may change only your own credentials");
        }
        Ok(named)
    }
}

/// Whether a request is addressed to us, and comes from our own page or from no page.
///
/// A name that is not ours may have been rebound to our address. An address cannot be rebound.
pub(crate) fn is_first_party(
    host: &str,
    origin: Option<&str>,
    public_url: Option<&Endpoint>,
) -> bool {
    let Ok(addressed) = Url::parse(&format!("http://{host}")) else { return false };
    let is_ours = match addressed.host() {
        Some(Host::Domain(name)) => {
            name == "localhost" || public_url.is_some_and(|url| url.host_str() == Some(name))
        }
        address => address.is_some(),
    };
    let mut own_origins =
        public_url.map(|url| url.origin()).into_iter().chain([addressed.origin()]);
    is_ours
        && origin.is_none_or(|origin| own_origins.any(|own| own.ascii_serialization() == origin))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_our_names_and_our_pages_are_served() {
        let public: Endpoint = "https://admin.example/".parse().unwrap();
        let cases = [
            ("127.0.0.1:81", None, true),
            ("[::1]:81", Some("http://[::1]:81"), true),
            ("localhost:81", Some("http://localhost:81"), true),
            ("admin.example", Some("https://admin.example"), true),
            ("rebound.example:81", Some("http://rebound.example:81"), false),
            ("localhost.rebound.example", None, false),
            ("127.0.0.1:81", Some("http://127.0.0.1:82"), false),
            ("127.0.0.1:81", Some("null"), false),
            ("", None, false),
        ];
        for (host, origin, served) in cases {
            assert_eq!(is_first_party(host, origin, Some(&public)), served, "{host} {origin:?}");
        }
    }

    #[test]
    fn a_user_is_asserted_only_by_the_operator_in_development() {
        use Environment::*;
        let cases = [
            (Role::Operator, Some("other"), Development, Some("other")),
            (Role::Operator, Some("other"), Production, None),
            (Role::Operator, None, Production, None),
            (Role::Approver, Some("other"), Development, None),
            (Role::User, None, Production, Some("me")),
        ];
        for (role, asserted, environment, owner) in cases {
            let person = Person { name: "me".into(), role, is_console_session: false, until_ms: 0 };
            assert_eq!(person.credential_owner(asserted, environment).ok(), owner, "{role:?}");
            let session = Person { is_console_session: true, ..person };
            assert!(session.credential_owner(asserted, environment).is_err(), "{role:?}");
        }
    }
}
