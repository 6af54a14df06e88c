//! Every reply of the admin listener, with the headers that keep a browser from misusing it.

use std::fmt::Display;

use http::{HeaderName, HeaderValue, Response, StatusCode};
use serde::Serialize;
use toolshed_mcp::json::ObjectWriter;
use toolshed_mcp::text::visible;

use crate::approvals::request::Undecidable;
use crate::store::redis::Unavailable;

const JSON: &str = "application/json";
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

pub(super) type Reply = Response<String>;

pub(super) struct Rejection(StatusCode, String);

pub(super) fn json(value: &impl Serialize) -> Result<Reply, Rejection> {
    let text = serde_json::to_string(value).or(Err(Unavailable))?;
    Ok(content(JSON, visible(&text)))
}

pub(super) fn content(media_type: &'static str, body: String) -> Reply {
    let headers = [
        ("content-type", media_type),
        ("cache-control", "no-store"),
        ("content-security-policy", POLICY),
        ("cross-origin-opener-policy", "same-origin"),
        ("cross-origin-resource-policy", "same-origin"),
        ("referrer-policy", "same-origin"),
        ("x-content-type-options", "nosniff"),
    ];
    let mut reply = Response::new(body);
    reply.headers_mut().extend(
        headers
            .map(|(name, value)| (HeaderName::from_static(name), HeaderValue::from_static(value))),
    );
    reply
}

impl Rejection {
    pub(super) fn new(status: StatusCode, cause: impl Display) -> Self {
        Self(status, cause.to_string())
    }

    pub(super) fn forbidden(cause: &str) -> Self {
        Self::new(StatusCode::FORBIDDEN, cause)
    }

    pub(super) fn no_such_page() -> Self {
        Self::new(StatusCode::NOT_FOUND, "no such page")
    }
}

impl From<Rejection> for Reply {
    fn from(Rejection(status, cause): Rejection) -> Self {
        let mut reply = content(JSON, ObjectWriter::default().string("error", &cause).finish());
        *reply.status_mut() = status;
        if status == StatusCode::UNAUTHORIZED {
            reply.headers_mut().insert("www-authenticate", HeaderValue::from_static("Bearer"));
        }
        reply
    }
}

impl From<Unavailable> for Rejection {
    fn from(_: Unavailable) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "storage is out of reach; see the gateway's log")
    }
}

impl From<Undecidable> for Rejection {
    fn from(cause: Undecidable) -> Self {
        match cause {
            Undecidable::Unknown => Self::new(StatusCode::NOT_FOUND, cause),
            Undecidable::AlreadyDecided => Self::new(StatusCode::CONFLICT, cause),
            Undecidable::OwnCall => Self::new(StatusCode::FORBIDDEN, cause),
        }
    }
}
