//! Kinds of value that several files use. Each is checked as it is read.

use std::fmt;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use derive_more::{Deref, Display};
use schemars::JsonSchema;
use serde::de::{self, Deserializer, Visitor};
use serde::{Deserialize, Serialize};
use toolshed_mcp::headers::is_header_name;
use toolshed_mcp::json::Json;
use url::{Host, Position, Url};

/// Any JSON value.
// Held as compact text, so that key order and number text stay as written.
#[derive(Clone, Debug, PartialEq, Deref, Serialize, Deserialize, JsonSchema)]
#[deref(forward)]
pub struct RawJson(#[schemars(with = "serde_json::Value")] String);

impl RawJson {
    pub fn known(json: &'static str) -> Self {
        Self(json.to_owned())
    }

    pub fn parse(&self) -> Option<Json<'_>> {
        Json::parse(&self.0).ok()
    }
}

impl From<&Json<'_>> for RawJson {
    fn from(json: &Json<'_>) -> Self {
        Self(json.compact())
    }
}

/// A path, relative to the file that names it.
#[derive(Clone, Debug, PartialEq, Deref, Deserialize, JsonSchema)]
#[deref(forward)]
pub struct FilePath(pub PathBuf);

/// Milliseconds, above zero.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Millis(NonZeroU32);

impl Millis {
    pub fn new(millis: u32) -> Self {
        Self(NonZeroU32::new(millis).unwrap_or(NonZeroU32::MIN))
    }

    pub fn duration(self) -> Duration {
        Duration::from_millis(self.0.get().into())
    }
}

/// Seconds, above zero.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Seconds(NonZeroU32);

impl Seconds {
    pub fn new(seconds: u32) -> Self {
        Self(NonZeroU32::new(seconds).unwrap_or(NonZeroU32::MIN))
    }

    pub fn duration(self) -> Duration {
        Duration::from_secs(self.0.get().into())
    }
}

/// The name of an environment variable.
#[derive(Clone, Debug, PartialEq, Deref, Display, Serialize, JsonSchema)]
#[deref(forward)]
pub struct EnvName(String);

impl std::str::FromStr for EnvName {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let valid = name.starts_with(|first: char| !first.is_ascii_digit())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        valid
            .then(|| Self(name.to_owned()))
            .ok_or("must be a variable's name (letters, digits and `_`), not its value")
    }
}

/// The name of an HTTP header.
// Held in lower case.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deref, Display, Serialize, JsonSchema)]
#[deref(forward)]
pub struct HeaderName(String);

impl HeaderName {
    pub fn known(name: &'static str) -> Self {
        Self(name.to_owned())
    }
}

impl std::str::FromStr for HeaderName {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        is_header_name(name)
            .then(|| Self(name.to_ascii_lowercase()))
            .ok_or("not a valid header name")
    }
}

/// An `http` or `https` URL with no credential in it.
#[derive(Clone, Debug, PartialEq, Deref, JsonSchema)]
pub struct Endpoint(#[schemars(with = "String")] Url);

impl Endpoint {
    pub fn is_https(&self) -> bool {
        self.scheme() == "https"
    }

    pub fn is_loopback(&self) -> bool {
        match self.host() {
            Some(Host::Domain(name)) => name == "localhost",
            Some(Host::Ipv4(address)) => address.is_loopback(),
            Some(Host::Ipv6(address)) => address.is_loopback(),
            None => false,
        }
    }

    /// Whether others on the network can neither read nor change what travels to it.
    pub fn is_secure(&self) -> bool {
        self.is_https() || self.is_loopback()
    }

    /// The host with no brackets around an IPv6 address.
    pub fn bare_host(&self) -> &str {
        self.host_str().unwrap_or_default().trim_matches(['[', ']'])
    }

    pub fn effective_port(&self) -> u16 {
        self.port_or_known_default().unwrap_or_default()
    }

    pub fn path_and_query(&self) -> &str {
        &self.0[Position::BeforePath..Position::AfterQuery]
    }
}

impl std::str::FromStr for Endpoint {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let url = Url::parse(text).map_err(|error| format!("not a URL: {error}"))?;
        if !matches!(url.scheme(), "http" | "https") {
            return Err("must start with http:// or https://".into());
        }
        let has_user = !url.username().is_empty() || url.password().is_some();
        if has_user || toolshed_redact::holds_credential(text) {
            return Err("a URL must not hold a credential; name a variable for it instead".into());
        }
        if url.fragment().is_some() {
            return Err("must not have a `#` fragment".into());
        }
        Ok(Self(url))
    }
}

/// Parses inside the visitor, so that a mistake is reported at the value and never quotes it.
struct Parsing<T>(std::marker::PhantomData<T>);

impl<T: std::str::FromStr<Err: fmt::Display>> Visitor<'_> for Parsing<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        text.parse().map_err(E::custom)
    }
}

/// Deserializes a string through the type's `FromStr`.
pub fn deserialize_by_parsing<
    'de,
    T: std::str::FromStr<Err: fmt::Display>,
    D: Deserializer<'de>,
>(
    deserializer: D,
) -> Result<T, D::Error> {
    deserializer.deserialize_str(Parsing(std::marker::PhantomData))
}

/// Implements `Deserialize` for each type through [`deserialize_by_parsing`].
#[macro_export]
macro_rules! impl_deserialize_by_parsing {
    ($($name:ty),+) => {$(
        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                $crate::document::deserialize_by_parsing(deserializer)
            }
        }
    )+};
}

impl_deserialize_by_parsing!(EnvName, HeaderName, Endpoint);
