//! Who is calling, taken only from what the proxy or a proven enforcer has verified.

use prost::Message;
use toolshed_config::document::HeaderName;
use toolshed_config::settings::{Mtls, TrustedHeaders};
use toolshed_mcp::headers::Headers;
use toolshed_mcp::text::excerpt;
use toolshed_policy::caller::Caller;
use toolshed_policy::claims::{TokenClaims, get_user, has_groups_overage};

use super::{Host, Worker};
use crate::config::{Claims, FAILURE_KEY, PAYLOAD_KEY, Verifier};
use crate::link::proves;

#[allow(unreachable_pub, reason = "generated")]
mod metadata {
    include!(concat!(env!("OUT_DIR"), "/toolshed.metadata.rs"));
}
use metadata::value::Kind;
use metadata::{Metadata, Struct, Value};

const JWT_NAMESPACE: &str = "envoy.filters.http.jwt_authn";
const MAX_NAME_BYTES: usize = 1024;

pub(super) struct Verified {
    pub(super) caller: Caller,
    /// The digest of the arguments that an enforcer has had approved.
    pub(super) approved_digest: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Unverified {
    #[error("no credential was sent")]
    Anonymous,
    #[error("the token lacks a required scope")]
    LacksScope,
    #[error("{0}")]
    Invalid(String),
}

fn invalid(cause: impl Into<String>) -> Unverified {
    Unverified::Invalid(cause.into())
}

pub(super) fn verify(
    worker: &Worker,
    headers: &Headers,
    host: &impl Host,
) -> Result<Verified, Unverified> {
    let alone = |caller| Verified { caller, approved_digest: None };
    let verified = match &worker.config.identity {
        Verifier::Jwt(claims) => alone(from_token(claims, headers, host)?),
        Verifier::Mtls(mtls) => alone(from_certificate(mtls, host)?),
        Verifier::TrustedHeaders(names) => from_enforcer(names, worker, headers, host)?,
    };
    let Caller { agent, user, .. } = &verified.caller;
    let is_name = |name: &String| (1..=MAX_NAME_BYTES).contains(&name.len());
    if !(is_name(agent) && user.iter().all(is_name)) {
        return Err(invalid("the agent's or user's id is empty or too long"));
    }
    if verified.caller.has_unknown_groups {
        // OPA's policy may depend on `input.groups` for any tool.
        if worker.config.opa.is_some() {
            return Err(invalid("the token has a groups overage marker, and OPA needs the groups"));
        }
        let warning = "a token has a groups overage marker, so it matches no grant to a group, and \
                       tools with a deny rule for a group refuse it";
        worker.warn_sparingly(warning, host);
    }
    Ok(verified)
}

fn from_token(claims: &Claims, headers: &Headers, host: &impl Host) -> Result<Caller, Unverified> {
    let sent = headers.single("authorization").map_err(|_| invalid("Authorization is repeated"))?;
    // One host call for all the metadata, which unlike a property path keeps each claim's type.
    let metadata = host.property(&["metadata"]).unwrap_or_default();
    let metadata = Metadata::decode(metadata.as_slice()).unwrap_or_default();
    let namespace =
        metadata.filter_metadata.iter().find(|namespace| namespace.name == JWT_NAMESPACE);
    let verifier = namespace.and_then(|namespace| namespace.value.as_ref());
    let payload_key = claims.metadata_key.as_deref().unwrap_or(PAYLOAD_KEY);
    let Some(Kind::Object(payload)) = verifier.and_then(|verifier| verifier.field(payload_key))
    else {
        let failure =
            verifier.and_then(|verifier| verifier.text(&format!("{FAILURE_KEY}.message")));
        let cause = failure.unwrap_or("jwt_authn left no verified payload under `metadata_key`");
        return Err(if sent.is_some() { invalid(cause) } else { Unverified::Anonymous });
    };
    // A mesh may have verified the token for another service's issuer or audience.
    if payload.text("iss") != Some(&claims.issuer) {
        return Err(invalid("the token is from another issuer"));
    }
    if !payload.texts("aud").any(|audience| audience == claims.audience) {
        return Err(invalid("the token is for another audience"));
    }
    // Nor can a mesh tell jwt_authn to insist on an expiry.
    if !matches!(payload.field("exp"), Some(Kind::Number(seconds)) if *seconds >= 1.0) {
        return Err(invalid("the token has no expiry"));
    }
    let agent_claim = claims.agent_claim.as_deref().unwrap_or("client_id");
    let agent = payload.text(agent_claim);
    let agent =
        agent.ok_or_else(|| invalid(format!("the token has no text claim `{agent_claim}`")))?;
    let user = get_user(payload, claims.user_claim.as_deref())
        .map_err(|error| invalid(error.to_string()))?;
    let groups_claim = claims.groups_claim.as_deref().unwrap_or("groups");
    let scopes = payload.texts(claims.scopes_claim.as_deref().unwrap_or("scope"));
    let caller = Caller {
        agent: agent.to_owned(),
        user: user.map(str::to_owned),
        groups: payload.texts(groups_claim).map(str::to_owned).collect(),
        scopes: scopes.flat_map(str::split_whitespace).map(str::to_owned).collect(),
        has_unknown_groups: has_groups_overage(payload, groups_claim),
    };
    let has_scopes = claims.required_scopes.iter().all(|scope| caller.scopes.contains(scope));
    has_scopes.then_some(caller).ok_or(Unverified::LacksScope)
}

fn from_certificate(mtls: &Mtls, host: &impl Host) -> Result<Caller, Unverified> {
    let uri =
        peer_uri(host).ok_or_else(|| invalid("no client certificate with a URI was verified"))?;
    let domain = uri.strip_prefix("spiffe://").and_then(|rest| rest.split('/').next());
    let is_trusted =
        domain.is_some_and(|domain| mtls.trust_domain.as_deref().is_none_or(|ours| ours == domain));
    if !is_trusted {
        return Err(invalid(format!("{} is not a SPIFFE id in the trust domain", excerpt(&uri))));
    }
    Ok(Caller { agent: uri, ..Caller::default() })
}

fn peer_uri(host: &impl Host) -> Option<String> {
    String::from_utf8(host.property(&["connection", "uri_san_peer_certificate"])?).ok()
}

fn from_enforcer(
    names: &TrustedHeaders,
    worker: &Worker,
    headers: &Headers,
    host: &impl Host,
) -> Result<Verified, Unverified> {
    let read = |name: Option<&HeaderName>| match name {
        Some(name) => {
            headers.single(name).map_err(|_| invalid(format!("{name} is repeated or not text")))
        }
        None => Ok(None),
    };
    let offered = read(Some(&names.secret_header))?.unwrap_or_default().as_bytes();
    let proofs = [
        names.enforcer_uri.as_ref().map(|uri| peer_uri(host).as_ref() == Some(uri)),
        names
            .secret_env
            .as_ref()
            .map(|name| worker.secret(name).is_some_and(|s| proves(offered, s))),
    ];
    // Every configured proof must hold, and there must be one.
    if proofs.into_iter().flatten().min() != Some(true) {
        return Err(invalid("the request does not prove that it came from the enforcer"));
    }
    // Proxies join repeated headers with commas.
    let single = |name| match read(name)? {
        Some(value) if value.contains(',') => Err(invalid("an identity header has several values")),
        value => Ok(value.filter(|value| !value.is_empty()).map(str::to_owned)),
    };
    let list = |name, separators: &[char]| {
        let items = read(name)?.unwrap_or_default().split(separators).map(str::trim);
        Ok(items.filter(|item| !item.is_empty()).map(str::to_owned).collect())
    };
    let caller = Caller {
        agent: single(Some(&names.agent_header))?.ok_or(Unverified::Anonymous)?,
        user: single(names.user_header.as_ref())?,
        groups: list(names.groups_header.as_ref(), &[','])?,
        scopes: list(names.scopes_header.as_ref(), &[',', ' '])?,
        has_unknown_groups: false,
    };
    Ok(Verified { caller, approved_digest: single(names.approval_header.as_ref())? })
}

impl TokenClaims for Struct {
    fn get_text(&self, name: &str) -> Option<&str> {
        self.text(name)
    }

    fn contains(&self, name: &str) -> bool {
        self.find_value(name).is_some()
    }
}

impl Struct {
    /// By its whole name, as claims named by a URL have dots; otherwise as a path.
    fn find_value(&self, name: &str) -> Option<&Value> {
        let find_member =
            |name| self.fields.iter().find(|field| field.name == name)?.value.as_ref();
        find_member(name).or_else(|| {
            let (first, rest) = name.split_once('.')?;
            match &find_member(first)?.kind {
                Some(Kind::Object(inner)) => inner.find_value(rest),
                _ => None,
            }
        })
    }

    fn field(&self, name: &str) -> Option<&Kind> {
        self.find_value(name)?.kind.as_ref()
    }

    fn text(&self, name: &str) -> Option<&str> {
        self.field(name).and_then(Kind::as_text)
    }

    /// A claim that may be one string or a list of them.
    fn texts(&self, name: &str) -> impl Iterator<Item = &str> {
        let list = match self.field(name) {
            Some(Kind::List(list)) => list.values.as_slice(),
            _ => &[],
        };
        list.iter().filter_map(|value| value.kind.as_ref()?.as_text()).chain(self.text(name))
    }
}

impl Kind {
    fn as_text(&self) -> Option<&str> {
        match self {
            Self::Text(text) => Some(text),
            Self::Number(_) | Self::Object(_) | Self::List(_) => None,
        }
    }
}
