//! How the firewall is reached, and the templates of what it is sent.

use std::borrow::Cow;

use schemars::JsonSchema;
use serde::Deserialize;

use super::{ClientTls, Environment};
use crate::document::{Endpoint, EnvName, Millis, Place, RawJson};

const TEMPLATE_VARIABLES: [&str; 8] =
    ["content", "content_text", "direction", "event_id", "agent", "user", "tool", "risk"];

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct FirewallSettings {
    /// `enforce` refuses what the firewall does not allow, `audit` only records it, and `disabled`
    /// does not ask the firewall. The default is `enforce` if `url` is set.
    pub mode: Option<FirewallMode>,
    /// The URL to which content is posted. Redirects are not followed.
    pub url: Option<Endpoint>,
    /// How long to wait for each verdict, on the arguments and again on the result. The default is
    /// 2000.
    pub timeout_ms: Option<Millis>,
    /// The environment variable that holds a bearer token for the firewall. Both Envoy and the
    /// dispatcher need it.
    pub token_env: Option<EnvName>,
    /// The TLS files for connections to the firewall. Envoy reads them only when it starts.
    pub tls: ClientTls,
    /// The template of the request body. It must contain the string `$content` or `$content_text`.
    /// The default is Toolshed's own request format.
    pub request: Option<RawJson>,
    /// The template of the request body for results. The default is the value of `request`.
    pub egress_request: Option<RawJson>,
    /// The path of the verdict in the firewall's reply, such as `results.0.flagged`. The default is
    /// `decision`.
    pub verdict_field: Option<String>,
    /// The JSON values of the verdict that allow the content. The default is `["allow"]`.
    pub allow_values: Option<Vec<RawJson>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum FirewallMode {
    Disabled,
    /// Records what the firewall would not allow, and blocks nothing.
    Audit,
    Enforce,
}

impl FirewallSettings {
    /// `None` when nothing is inspected.
    pub fn get_active_url(&self) -> Option<&Endpoint> {
        self.url.as_ref().filter(|_| self.mode != Some(FirewallMode::Disabled))
    }

    pub(crate) fn check(&self, place: &Place, environment: Environment) {
        let needs_url = matches!(self.mode, Some(FirewallMode::Audit | FirewallMode::Enforce));
        place.complain_if(needs_url && self.url.is_none(), "this `mode` needs a `url`");
        place.complain_if(
            environment == Environment::Production && self.mode.is_none() && self.url.is_none(),
            "production needs a firewall `url`, or `mode = \"disabled\"` to run without one",
        );
        place.at("allow_values").complain_if(
            self.allow_values.as_ref().is_some_and(Vec::is_empty),
            "must not be empty, or nothing would be allowed",
        );
        self.tls.check(&place.at("tls"));
        for (key, template) in
            [("request", &self.request), ("egress_request", &self.egress_request)]
        {
            template.iter().for_each(|template| check_template(template, &place.at(key)));
        }
    }
}

fn check_template(template: &str, place: &Place) {
    let unknown =
        fill_template(template, |name| TEMPLATE_VARIABLES.contains(&name).then_some("null".into()));
    place.complain_if(unknown.contains("\"$"), "has a `$name` that is not a known variable");
    place.complain_if(
        !template.contains("\"$content"),
        "must use `$content` or `$content_text`, or nothing would be inspected",
    );
}

/// Replaces each whole string `"$name"` in compact JSON. What is put in is never read again.
pub fn fill_template<'a>(
    template: &str,
    value_of: impl Fn(&str) -> Option<Cow<'a, str>>,
) -> String {
    let mut parts = template.split("\"$");
    let mut filled = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let opens_string = !filled.ends_with('\\');
        let known = part.split_once('"').and_then(|(name, rest)| Some((value_of(name)?, rest)));
        match known.filter(|_| opens_string) {
            Some((value, rest)) => filled.extend([&*value, rest]),
            None => filled.extend(["\"$", part]),
        }
    }
    filled
}
