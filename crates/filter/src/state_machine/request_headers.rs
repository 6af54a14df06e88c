//! What a request's headers alone decide: whether it is ours, who sent it, and whether to read it.

use toolshed_mcp::headers::{Headers, media_type};
use toolshed_mcp::json::{ObjectWriter, quoted};
use toolshed_mcp::text::is_authority;
use toolshed_mcp::wire::RpcError;

use super::identity::{self, Unverified, Verified};
use super::{Host, JSON, Reply, Worker};
use crate::config::{Claims, Config, Verifier};

const METADATA_PATH: &str = "/.well-known/oauth-protected-resource";
const READY_SUFFIX: &str = "/ready";

pub(super) enum Entry {
    /// Not our route.
    Foreign,
    Answer(Reply),
    Admit(Verified),
}

enum Target<'a> {
    Mcp,
    Ready,
    Metadata(&'a Claims),
}

pub(super) fn enter(worker: &Worker, headers: &Headers, has_body: bool, host: &impl Host) -> Entry {
    let config = &worker.config;
    let Some(target) = target(config, headers) else { return Entry::Foreign };
    let verified = match target {
        Target::Ready => Err(check_ready(worker).err().unwrap_or(Reply::empty(200))),
        Target::Metadata(claims) => {
            check_site(config, headers).and(Err(resource_metadata(config, claims, headers)))
        }
        Target::Mcp => admit(worker, headers, has_body, host),
    };
    verified.map_or_else(Entry::Answer, Entry::Admit)
}

fn target<'a>(config: &'a Config, headers: &Headers) -> Option<Target<'a>> {
    if !config.hosts.is_empty() && !is_listed(&config.hosts, authority(headers)) {
        return None;
    }
    // Read as bytes, so that a query that is not UTF-8 cannot make our path look foreign.
    let (_, path) = headers.pairs().find(|(name, _)| *name == ":path")?;
    let path = str::from_utf8(path.split(|&byte| byte == b'?').next()?).ok()?;
    match (path.strip_prefix(&config.path), path.strip_prefix(METADATA_PATH), &config.identity) {
        (Some("" | "/"), ..) => Some(Target::Mcp),
        (Some(READY_SUFFIX), ..) => Some(Target::Ready),
        (_, Some(rest), Verifier::Jwt(claims)) if rest == config.path => {
            Some(Target::Metadata(claims))
        }
        _ => None,
    }
}

fn admit(
    worker: &Worker,
    headers: &Headers,
    has_body: bool,
    host: &impl Host,
) -> Result<Verified, Reply> {
    let config = &worker.config;
    check_site(config, headers)?;
    let verified = identity::verify(worker, headers, host).map_err(|unverified| {
        worker.warn_sparingly(&format!("refused a caller: {unverified}"), host);
        challenge(config, headers, &unverified)
    })?;
    if headers.get(":method") != Some("POST") {
        return Err(Reply::turned_away(405, "Only POST is served here.").with("allow", "POST"));
    }
    if headers.get("content-type").map(media_type).as_deref() != Some(JSON) {
        return Err(Reply::turned_away(415, "Content-Type must be application/json."));
    }
    if !matches!(headers.single("content-encoding"), Ok(None | Some("identity"))) {
        return Err(Reply::turned_away(415, "Compressed requests are not accepted."));
    }
    let declared = headers.get("content-length").and_then(|length| length.parse::<u64>().ok());
    check_size(config, declared.map_or(0, |length| length.try_into().unwrap_or(usize::MAX)))?;
    if !has_body {
        return Err(Reply::error(None, &RpcError::new(400, RpcError::PARSE, "The body is empty.")));
    }
    check_ready(worker).map(|()| verified)
}

pub(super) fn check_size(config: &Config, size: usize) -> Result<(), Reply> {
    let limit = config.max_request_bytes;
    if size > limit {
        return Err(Reply::turned_away(
            413,
            format!("The request is over the limit of {limit} bytes."),
        ));
    }
    Ok(())
}

fn check_ready(worker: &Worker) -> Result<(), Reply> {
    worker.catalogue().map(drop).ok_or_else(not_ready)
}

pub(super) fn not_ready() -> Reply {
    Reply::unavailable("The gateway has no catalogue yet. Retry shortly.")
}

/// Keeps web pages out, whether they call from their own origin or rebind its name to us.
fn check_site(config: &Config, headers: &Headers) -> Result<(), Reply> {
    let authority = authority(headers);
    let host_is_known = is_listed(&config.allowed_hosts, authority);
    if !is_authority(authority) || !(host_is_known || config.allowed_hosts.is_empty()) {
        return Err(Reply::turned_away(403, "This Host is not allowed."));
    }
    let is_allowed = |origin: &str| {
        let own = origin.split_once("://").is_some_and(|(_, site)| site == authority);
        (own && host_is_known)
            || config.allowed_origins.iter().any(|o| o.eq_ignore_ascii_case(origin))
    };
    match headers.single("origin") {
        Ok(origin) if origin.is_none_or(is_allowed) => Ok(()),
        _ => Err(Reply::turned_away(403, "This Origin is not allowed.")),
    }
}

fn authority(headers: &Headers) -> &str {
    headers.get(":authority").unwrap_or_default()
}

/// An entry without a port matches any port.
fn is_listed(hosts: &[String], authority: &str) -> bool {
    let with_port = authority.rsplit_once(':').filter(|(_, port)| !port.ends_with(']'));
    let host = with_port.map_or(authority, |(host, _)| host);
    hosts
        .iter()
        .any(|listed| listed.eq_ignore_ascii_case(host) || listed.eq_ignore_ascii_case(authority))
}

/// RFC 9728, which tells a client where to log in.
fn resource_metadata(config: &Config, claims: &Claims, headers: &Headers) -> Reply {
    let (origin, path) = public_address(config, headers);
    let metadata = ObjectWriter::default()
        .string("resource", &format!("{origin}{path}"))
        .array("authorization_servers", [quoted(&claims.issuer)])
        .array("bearer_methods_supported", [quoted("header")]);
    let metadata = match claims.required_scopes.as_slice() {
        [] => metadata,
        scopes => metadata.array("scopes_supported", scopes.iter().map(|scope| quoted(scope))),
    };
    Reply::json(200, metadata.finish()).with("access-control-allow-origin", "*")
}

fn challenge(config: &Config, headers: &Headers, unverified: &Unverified) -> Reply {
    let Verifier::Jwt(claims) = &config.identity else {
        return Reply::turned_away(401, "The caller's identity could not be verified.");
    };
    let (status, error, message) = match unverified {
        Unverified::Anonymous => (401, "", "A bearer token is required."),
        Unverified::LacksScope => {
            (403, r#", error="insufficient_scope""#, "The token lacks a scope.")
        }
        Unverified::Invalid(_) => {
            (401, r#", error="invalid_token""#, "The token was not accepted.")
        }
    };
    let (origin, path) = public_address(config, headers);
    let mut challenge =
        format!(r#"Bearer resource_metadata="{origin}{METADATA_PATH}{path}"{error}"#);
    if !claims.required_scopes.is_empty() {
        challenge += &format!(r#", scope="{}""#, claims.required_scopes.join(" "));
    }
    Reply::turned_away(status, message).with("www-authenticate", challenge)
}

/// The origin and the path by which agents know this gateway.
fn public_address(config: &Config, headers: &Headers) -> (String, String) {
    if let Some((scheme, rest)) = config.public_url.as_ref().and_then(|url| url.split_once("://")) {
        let (site, path) =
            rest.split_at_checked(rest.find('/').unwrap_or(rest.len())).unwrap_or_default();
        return (format!("{scheme}://{site}"), path.trim_end_matches('/').to_owned());
    }
    let secure = headers.get("x-forwarded-proto").or(headers.get(":scheme")) == Some("https");
    let scheme = if secure { "https" } else { "http" };
    (format!("{scheme}://{}", authority(headers)), config.path.clone())
}
