//! Putting arguments into an HTTP request, each in its own slot.

use std::borrow::Cow;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use toolshed_config::document::{Endpoint, Place};
use toolshed_mcp::json::{Json, Member, ObjectWriter, differ_only_in_case};
use toolshed_mcp::text::excerpt;
use toolshed_policy::refusal::{Reason, Refusal};

/// All but RFC 3986's unreserved characters.
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const MAX_TARGET_BYTES: usize = 16 * 1024;

/// Arguments named in `path` go there. The rest go to the query for GET, HEAD and DELETE, and
/// otherwise to a JSON body.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RestBinding {
    /// The HTTP method.
    pub method: Method,
    /// The path to append to the provider's endpoint, such as `/services/{service}`. Each `{name}`
    /// is replaced by that argument. The path may end with a fixed query string.
    pub path: String,
    /// Arguments that go to the query string even though the method has a body.
    #[serde(default)]
    pub query: Vec<String>,
    /// The name of the one argument that is the whole request body. All other arguments that are
    /// not in the path then go to the query string.
    pub body: Option<String>,
    /// Allows a path argument to contain `/`, which is sent as `%2F`. Many servers decode that
    /// before routing, so the argument could select another path.
    #[serde(default)]
    pub allow_slashes: bool,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema, strum::IntoStaticStr,
)]
#[serde(rename_all = "UPPERCASE")]
#[strum(serialize_all = "UPPERCASE")]
pub enum Method {
    Get,
    Head,
    Delete,
    Post,
    Put,
    Patch,
}

impl Method {
    pub fn has_body(self) -> bool {
        matches!(self, Self::Post | Self::Put | Self::Patch)
    }
}

#[derive(Debug, PartialEq)]
pub struct RestRequest {
    pub path_and_query: String,
    pub body: Option<String>,
}

impl RestBinding {
    pub fn request(&self, endpoint: &Endpoint, arguments: &Json) -> Result<RestRequest, Refusal> {
        let (template, own_query) = self.path.split_once('?').unwrap_or((&self.path, ""));
        let mut target = endpoint.path().trim_end_matches('/').to_owned();
        for segment in template.split('/').skip(1) {
            target.push('/');
            target.push_str(&self.fill(segment, arguments)?);
        }

        let members = arguments.as_object().unwrap_or_default().iter();
        let rest = members.filter(|(name, _)| !slots(template).any(|slot| slot == name));
        let (in_body, in_query): (Vec<_>, Vec<_>) =
            rest.partition(|(name, _)| self.is_in_body(name));
        let fixed = [endpoint.query().unwrap_or_default(), own_query];
        let query = query(fixed, &in_query)?;
        if !query.is_empty() {
            target = format!("{target}?{query}");
        }
        check_length(&target)?;
        Ok(RestRequest { path_and_query: target, body: self.body(&in_body) })
    }

    fn fill(&self, segment: &str, arguments: &Json) -> Result<String, Refusal> {
        let mut parts = segment.split(['{', '}']);
        let mut filled = parts.next().unwrap_or_default().to_owned();
        while let Some(name) = parts.next() {
            let scalar = arguments.get(name).filter(|value| value.as_scalar().is_some());
            let value =
                scalar.map(|value| format_value(name, value)).transpose()?.unwrap_or_default();
            let leaves_slot = value.split(['/', '\\']).any(|part| matches!(part, "" | "." | ".."))
                || (!self.allow_slashes && value.contains(['/', '\\']));
            if leaves_slot {
                return Err(invalid(format!(
                    "`{name}` must be a single name: not empty, not `.` or `..`, and with no slash."
                )));
            }
            filled.extend(utf8_percent_encode(&value, RESERVED));
            filled.push_str(parts.next().unwrap_or_default());
        }
        Ok(filled)
    }

    fn is_in_body(&self, name: &str) -> bool {
        match &self.body {
            Some(body) => body == name,
            None => self.method.has_body() && !self.query.iter().any(|listed| listed == name),
        }
    }

    fn body(&self, members: &[&Member]) -> Option<String> {
        if self.body.is_some() {
            return members.first().map(|(_, value)| value.raw.to_owned());
        }
        let size = members.iter().map(|(name, value)| name.len() + value.raw.len() + 4).sum();
        let add = |object: ObjectWriter, (name, value): &&Member| object.raw(name, value.raw);
        let object = || members.iter().fold(ObjectWriter::with_capacity(size), add).finish();
        self.method.has_body().then(object)
    }

    pub(crate) fn check(&self, place: &Place, properties: Option<&Json>) {
        let (template, query) = self.path.split_once('?').unwrap_or((&self.path, ""));
        let literals = template.split(['{', '}']).step_by(2).chain([query]);
        let in_url = |byte: u8| byte.is_ascii_graphic() && !b"\"#<>\\^`{|}".contains(&byte);
        let balanced = template.split('/').all(|segment| {
            let braces: String = segment.matches(['{', '}']).collect();
            braces == "{}".repeat(braces.len() / 2)
        });
        place.at("path").complain_if(
            !(template.starts_with('/') && balanced && literals.flat_map(str::bytes).all(in_url)),
            "must be a URL path such as /services/{service}, with `{names}` only before any `?`",
        );
        place.at("path").complain_if(
            toolshed_redact::holds_credential(&self.path),
            "a URL must not hold a credential; use the provider's `auth_env`",
        );
        let named = slots(template).chain(self.query.iter().chain(&self.body).map(String::as_str));
        for name in named.filter(|name| properties.is_some_and(|all| all.get(name).is_none())) {
            place.complain(format_args!(
                "`{}` is not a property of the input schema",
                excerpt(name)
            ));
        }
    }
}

fn slots(template: &str) -> impl Iterator<Item = &str> {
    template.split(['{', '}']).skip(1).step_by(2)
}

fn query(fixed: [&str; 2], arguments: &[&Member]) -> Result<String, Refusal> {
    let fixed = fixed.into_iter().flat_map(|query| query.split('&'));
    let mut query = Vec::from_iter(fixed.filter(|pair| !pair.is_empty())).join("&");
    // Compared as the server will read them: `$top` and `%24top` are one key.
    let taken: Vec<String> =
        url::form_urlencoded::parse(query.as_bytes()).map(|(key, _)| key.into_owned()).collect();
    for (name, value) in arguments {
        if taken.iter().any(|taken| taken == name || differ_only_in_case(taken, name)) {
            return Err(invalid(format!("`{}` is fixed and cannot be given.", excerpt(name))));
        }
        let values = value.as_array().unwrap_or(std::slice::from_ref(value));
        for value in values.iter().filter(|value| !value.is_null()) {
            query.push_str(if query.is_empty() { "" } else { "&" });
            query.extend(utf8_percent_encode(name, RESERVED));
            query.push('=');
            query.extend(utf8_percent_encode(&format_value(name, value)?, RESERVED));
            // Each element repeats its key, so the query could far outgrow the arguments.
            check_length(&query)?;
        }
    }
    Ok(query)
}

/// The text of the argument `name` in a URL, before percent-encoding.
fn format_value<'a>(name: &str, value: &'a Json) -> Result<Cow<'a, str>, Refusal> {
    if value.as_scalar().is_none() {
        return Ok(Cow::Borrowed(value.raw));
    }
    value.to_parameter_text().ok_or_else(|| {
        invalid(format!("`{}` has too large an exponent to be written in a URL.", excerpt(name)))
    })
}

fn check_length(target: &str) -> Result<(), Refusal> {
    if target.len() > MAX_TARGET_BYTES {
        return Err(invalid(format!("The arguments make a URL over {MAX_TARGET_BYTES} bytes.")));
    }
    Ok(())
}

fn invalid(message: String) -> Refusal {
    Reason::InvalidArguments.because(message)
}

#[cfg(test)]
mod tests {
    use toolshed_testing::{for_all, test};

    use super::*;

    fn request(binding: &str, arguments: &str) -> Result<RestRequest, Refusal> {
        let binding: RestBinding = serde_json::from_str(binding).unwrap();
        binding.request(&"http://h/v1/?v=2".parse().unwrap(), &Json::parse(arguments).unwrap())
    }

    #[test]
    fn each_argument_goes_to_its_slot() {
        let arguments = r#"{"id":"a?b#","n":1.10,"t":["x&y=",null,true]}"#;
        let cases = [
            (r#""method":"GET""#, "&n=1.10&t=x%26y%3D&t=true", None),
            (r#""method":"POST","query":["n"]"#, "&n=1.10", Some(r#"{"t":["x&y=",null,true]}"#)),
            (r#""method":"PUT","body":"n""#, "&t=x%26y%3D&t=true", Some("1.10")),
        ];
        for (keys, query, body) in cases {
            let made =
                request(&format!(r#"{{"path":"/s/{{id}}.json",{keys}}}"#), arguments).unwrap();
            assert_eq!(made.path_and_query, format!("/v1/s/a%3Fb%23.json?v=2{query}"));
            assert_eq!(made.body.as_deref(), body);
        }
    }

    #[test]
    fn arguments_that_would_leave_their_slot_are_refused() {
        let binding = r#"{"method":"GET","path":"/s/{id}"}"#;
        for id in [r#""..""#, r#"".""#, r#""""#, r#""a/b""#, r#""a\\b""#, "[]", r#""a","V":3"#] {
            assert!(request(binding, &format!(r#"{{"id":{id}}}"#)).is_err(), "{id}");
        }
        let slashes = r#"{"method":"GET","path":"/s/{id}","allow_slashes":true}"#;
        assert_eq!(request(slashes, r#"{"id":"a/b"}"#).unwrap().path_and_query, "/v1/s/a%2Fb?v=2");
        assert!(request(slashes, r#"{"id":"a/../b"}"#).is_err());
    }

    #[test]
    fn a_fixed_key_cannot_be_given_under_any_spelling() {
        let binding = r#"{"method":"GET","path":"/s?$filter=mine&f[a]=1&f%5bb%5d=2&c+d=3"}"#;
        for key in ["$filter", "$Filter", "f[a]", "f[b]", "c d"] {
            assert!(request(binding, &format!(r#"{{"{key}":0}}"#)).is_err(), "{key}");
        }
        assert!(request(binding, r#"{"f[c]":0}"#).is_ok());
    }

    #[test]
    fn a_long_url_is_refused() {
        let arguments = serde_json::json!({ "k".repeat(200): vec![0; 100] }).to_string();
        assert!(request(r#"{"method":"GET","path":"/s"}"#, &arguments).is_err());
    }

    #[test]
    fn any_text_arrives_as_one_segment_or_is_refused() {
        for_all("[a./?#%\\\\é ;]{0,6}", |id| {
            let arguments = serde_json::json!({ "id": id }).to_string();
            let Ok(made) = request(r#"{"method":"GET","path":"/s/{id}/x"}"#, &arguments) else {
                return;
            };
            let url = url::Url::parse(&format!("http://h{}", made.path_and_query)).unwrap();
            let decode = |part| percent_encoding::percent_decode_str(part).decode_utf8_lossy();
            let segments: Vec<_> = url.path_segments().unwrap().map(decode).collect();
            assert_eq!(segments, ["v1", "s", &id, "x"]);
        });
    }
}
