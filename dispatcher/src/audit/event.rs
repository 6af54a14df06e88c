//! One line of the audit log. It has no field that could hold arguments, results, headers or URLs.

use serde::Serialize;
use toolshed_mcp::text::visible;
use toolshed_mcp::wire::ExecutionStatus;
use toolshed_policy::inspect::Verdict;
use toolshed_policy::refusal::Reason;
use toolshed_policy::risk::Risk;
use toolshed_registry::model::Registry;

/// The one control character of ASCII that JSON need not escape.
const DELETE: u8 = 0x7f;
const TYPICAL_LINE_BYTES: usize = 512;

#[derive(Clone, Debug, Default, Serialize)]
pub struct Event<'a> {
    pub event_id: &'a str,
    #[serde(skip_serializing_if = "str::is_empty")]
    pub request_id: &'a str,
    pub agent: &'a str,
    pub user: Option<&'a str>,
    pub tool: &'a str,
    pub provider: Option<&'a str>,
    pub risk: Option<Risk>,
    pub outcome: Outcome,
    /// Given for a call that was refused or cancelled.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub execution_status: Option<ExecutionStatus>,
    pub duration_ms: f64,
    pub request_bytes: usize,
    pub result_bytes: usize,
    pub catalogue_digest: &'a str,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub redacted: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub firewall_ingress: Option<Verdict>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub firewall_egress: Option<Verdict>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approval_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approver: Option<String>,
    /// These three are given under `toolshed run`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub server: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub binding: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<&'a str>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize)]
#[serde(into = "&'static str")]
pub enum Outcome {
    /// About to be sent. A second event with the same id tells how it ended.
    #[default]
    Started,
    Ok,
    /// The provider answered with an error of its own.
    ToolError,
    /// The agent went away first.
    Cancelled,
    /// Under `toolshed run`, let through to a host or a remote gateway.
    Relayed,
    Refused(Reason),
    /// This and those that follow are what a person did on the admin listener.
    Approved,
    Denied,
    CredentialSet,
    CredentialRevoked,
}

impl From<Outcome> for &'static str {
    fn from(outcome: Outcome) -> Self {
        match outcome {
            Outcome::Started => "started",
            Outcome::Ok => "ok",
            Outcome::ToolError => "tool_error",
            Outcome::Cancelled => "cancelled",
            Outcome::Relayed => "relayed",
            Outcome::Refused(reason) => reason.code(),
            Outcome::Approved => "approved",
            Outcome::Denied => "denied",
            Outcome::CredentialSet => "credential_set",
            Outcome::CredentialRevoked => "credential_revoked",
        }
    }
}

impl<'a> Event<'a> {
    /// An empty event, but for the server that a registry pinned from a profile is about.
    pub fn under(registry: &'a Registry) -> Self {
        let first = registry.providers.values().next();
        let Some((provider, provenance)) = first.and_then(|it| Some((it, it.provenance.as_ref()?)))
        else {
            return Self::default();
        };
        let (server, host) = (Some(provider.name.as_str()), Some(provider.endpoint.bare_host()));
        Self { server, host, binding: provenance.binding.as_deref(), ..Self::default() }
    }

    pub fn to_line(&self, time: impl Serialize) -> Result<Vec<u8>, serde_json::Error> {
        format_line(self, time)
    }
}

/// Stands for `count` similar calls of one caller, none of which ran. Its other fields are the
/// first call's.
#[derive(Serialize)]
pub struct CountedEvent {
    pub count: u64,
    first_time: String,
    #[serde(flatten)]
    first_event: serde_json::Value,
}

impl CountedEvent {
    pub fn new(first_event: &Event, time: impl ToString) -> Result<Self, serde_json::Error> {
        let first_event = serde_json::to_value(first_event)?;
        Ok(Self { count: 1, first_time: time.to_string(), first_event })
    }

    pub fn to_line(&self, time: impl Serialize) -> Result<Vec<u8>, serde_json::Error> {
        format_line(self, time)
    }
}

/// The line ends in a line break, and is safe to show in a terminal.
fn format_line(fields: impl Serialize, time: impl Serialize) -> Result<Vec<u8>, serde_json::Error> {
    #[derive(Serialize)]
    struct Line<T, F> {
        time: T,
        #[serde(flatten)]
        fields: F,
    }
    let mut line = Vec::with_capacity(TYPICAL_LINE_BYTES);
    serde_json::to_writer(&mut line, &Line { time, fields })?;
    if !line.is_ascii() || line.contains(&DELETE) {
        line = visible(&String::from_utf8_lossy(&line)).into_bytes();
    }
    line.push(b'\n');
    Ok(line)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_agents_text_stays_on_its_line() {
        for (agent, shown) in [("é\n\u{9b}2J\u{2028}", r"é\n\u009b2J\u2028"), ("\x7f", r"\u007f")]
        {
            let line = Event { agent, ..Event::default() }.to_line("now").unwrap();
            let line = String::from_utf8(line).unwrap();
            assert!(line.contains(&format!(r#""agent":"{shown}""#)), "{line}");
        }
    }
}
