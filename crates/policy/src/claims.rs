//! Interpretation of a verified access token's claims, for agents and approvers alike.

use toolshed_mcp::json::Json;

/// The claims in which identity providers name the OAuth client.
const CLIENT_ID_CLAIMS: [&str; 4] = ["client_id", "azp", "cid", "appid"];

/// A verified token's payload. A claim's name may be a dotted path.
pub trait TokenClaims {
    fn get_text(&self, name: &str) -> Option<&str>;

    /// Whether the claim is present, with a value of any type.
    fn contains(&self, name: &str) -> bool;
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("the token has a user, but no text claim `{0}` that names them")]
pub struct MissingUserClaim<'a>(&'a str);

/// Returns the token's user, or `None` if the client acts for itself.
///
/// A user's token without `user_claim` is an error: as callers with no user, all such users of one
/// client would share their state.
pub fn get_user<'c, 'n>(
    claims: &'c impl TokenClaims,
    user_claim: Option<&'n str>,
) -> Result<Option<&'c str>, MissingUserClaim<'n>> {
    if is_client_token(claims) {
        return Ok(None);
    }
    let user_claim = user_claim.unwrap_or("sub");
    match claims.get_text(user_claim) {
        None if claims.contains("sub") || claims.contains(user_claim) => {
            Err(MissingUserClaim(user_claim))
        }
        user => Ok(user),
    }
}

/// Whether the token comes from the client credentials grant.
fn is_client_token(claims: &impl TokenClaims) -> bool {
    let subject = claims.get_text("sub");
    let mut client_ids = CLIENT_ID_CLAIMS.iter().filter_map(|name| claims.get_text(name));
    // RFC 9068, Okta and Cognito put the client id in `sub`. Auth0 appends `@clients` to it.
    let is_subject_the_client = subject.is_some_and(|subject| {
        let subject = subject.strip_suffix("@clients").unwrap_or(subject);
        client_ids.any(|client_id| client_id == subject)
    });
    is_subject_the_client
        || claims.get_text("gty") == Some("client-credentials")
        || is_entra_application(claims, subject)
        || is_keycloak_service_account(claims)
}

fn is_entra_application(claims: &impl TokenClaims, subject: Option<&str>) -> bool {
    if let Some(token_type) = claims.get_text("idtyp") {
        return token_type == "app";
    }
    // `idtyp` is optional. Azure AD B2C repeats `oid` in `sub` for users too, but adds scopes.
    let is_subject_the_object = subject.is_some() && claims.get_text("oid") == subject;
    is_subject_the_object && !claims.contains("scp") && !claims.contains("scope")
}

fn is_keycloak_service_account(claims: &impl TokenClaims) -> bool {
    let username = claims.get_text("preferred_username");
    let account = username.and_then(|username| username.strip_prefix("service-account-"));
    // A user could register such a name, but their token has a login session.
    let is_named_after_client = account.is_some_and(|account| {
        claims.get_text("azp").is_some_and(|client_id| client_id.eq_ignore_ascii_case(account))
            && !claims.contains("sid")
    });
    is_named_after_client || claims.contains("clientHost")
}

/// Whether the issuer omitted the groups because there are too many, as Entra ID does.
pub fn has_groups_overage(claims: &impl TokenClaims, groups_claim: &str) -> bool {
    let is_distributed = |name: &str| {
        claims.contains("_claim_names") && claims.contains(&format!("_claim_names.{name}"))
    };
    if claims.contains(groups_claim) {
        return is_distributed(groups_claim);
    }
    is_distributed(groups_claim) || is_distributed("groups") || claims.contains("hasgroups")
}

impl TokenClaims for Json<'_> {
    fn get_text(&self, name: &str) -> Option<&str> {
        find_claim(self, name)?.as_str()
    }

    fn contains(&self, name: &str) -> bool {
        find_claim(self, name).is_some()
    }
}

pub fn find_claim<'j, 'a>(claims: &'j Json<'a>, name: &str) -> Option<&'j Json<'a>> {
    claims.get(name).or_else(|| claims.at(name))
}
