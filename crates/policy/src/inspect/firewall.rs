//! What the firewall is sent, and what its reply means. The filter and the dispatcher both use this.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use toolshed_config::document::{Millis, RawJson};
use toolshed_config::settings::{FirewallMode, FirewallSettings, fill_template};
use toolshed_mcp::json::{Json, quoted};

use super::{Action, Answer};
use crate::refusal::{Reason, Refusal};

const DEFAULT_REQUEST: &str = concat!(
    r#"{"version":1,"direction":"$direction","event_id":"$event_id","agent":"$agent","#,
    r#""tool":"$tool","risk":"$risk","content":"$content"}"#
);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Firewall {
    pub enforces: bool,
    pub timeout: Millis,
    ingress_template: String,
    egress_template: String,
    verdict_field: String,
    allow_values: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Direction {
    /// Arguments, on their way to a provider.
    Ingress,
    /// A result, on its way to an agent.
    Egress,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, strum::EnumString, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Verdict {
    Allowed,
    Blocked,
    /// No reply in time, or one that could not be read.
    Unavailable,
}

impl Firewall {
    /// `None` when nothing is inspected.
    pub fn from_settings(settings: &FirewallSettings) -> Option<Self> {
        let mode = settings.url.as_ref().map(|_| settings.mode.unwrap_or(FirewallMode::Enforce))?;
        let ingress = settings.request.as_deref().unwrap_or(DEFAULT_REQUEST);
        let canonical = |values: &Vec<RawJson>| {
            values.iter().filter_map(RawJson::parse).map(|value| value.canonical()).collect()
        };
        (mode != FirewallMode::Disabled).then(|| Self {
            enforces: mode == FirewallMode::Enforce,
            timeout: settings.timeout_ms.unwrap_or(Millis::new(2000)),
            ingress_template: ingress.to_owned(),
            egress_template: settings.egress_request.as_deref().unwrap_or(ingress).to_owned(),
            verdict_field: settings.verdict_field.clone().unwrap_or_else(|| "decision".into()),
            allow_values: settings
                .allow_values
                .as_ref()
                .map_or_else(|| vec![quoted("allow")], canonical),
        })
    }

    /// `content` is JSON text.
    pub fn request(&self, direction: Direction, action: Action, content: &str) -> String {
        let template = match direction {
            Direction::Ingress => &self.ingress_template,
            Direction::Egress => &self.egress_template,
        };
        fill_template(template, |name| variable(name, direction, action, content))
    }

    pub fn verdict(&self, answer: Option<&Answer>) -> Verdict {
        let reply = Answer::read_json(answer).ok();
        match reply.as_ref().and_then(|reply| reply.at(&self.verdict_field)) {
            Some(verdict) if self.allow_values.contains(&verdict.canonical()) => Verdict::Allowed,
            Some(_) => Verdict::Blocked,
            None => Verdict::Unavailable,
        }
    }

    /// Why `answer` has the verdict [`Verdict::Unavailable`], for the log.
    pub fn diagnose_answer(&self, answer: Option<&Answer>) -> String {
        let lacks_field = || format!("the reply has no `{}` (`verdict_field`)", self.verdict_field);
        Answer::read_json(answer).err().unwrap_or_else(lacks_field)
    }

    /// The firewall's own words are never passed on: they could quote what it blocked.
    pub fn refusal(&self, direction: Direction, verdict: Verdict) -> Option<Refusal> {
        use Direction::*;
        use Reason::*;
        use Verdict::*;
        let (reason, message) = match (verdict, direction) {
            _ if !self.enforces => return None,
            (Allowed, _) => return None,
            (Blocked, Ingress) => (
                InspectionBlocked,
                "The firewall blocked these arguments, so the tool did not run. Do not send them again.",
            ),
            (Blocked, Egress) => (
                InspectionBlocked,
                "The tool ran, but the firewall blocked its result. Do not repeat the call.",
            ),
            (Unavailable, Ingress) => (
                InspectionUnavailable,
                "The arguments could not be inspected, so the tool did not run. Retry later.",
            ),
            (Unavailable, Egress) => (
                InspectionUnavailable,
                "The tool ran, but its result could not be inspected and was withheld. \
                 Retry later, if the call is safe to repeat.",
            ),
        };
        Some(reason.because(message))
    }
}

fn variable<'a>(
    name: &str,
    direction: Direction,
    action: Action,
    content: &'a str,
) -> Option<Cow<'a, str>> {
    Some(Cow::Owned(match name {
        "content" => return Some(Cow::Borrowed(content)),
        "content_text" => quoted(&as_text(content)),
        "direction" => quoted(direction.into()),
        "event_id" => quoted(action.event_id),
        "agent" => quoted(&action.caller.agent),
        "user" => action.caller.user.as_deref().map_or_else(|| "null".into(), quoted),
        "tool" => quoted(action.tool),
        "risk" => quoted(action.risk.into()),
        _ => return None,
    }))
}

/// So that neither `\u0069gnore` nor `this\nignore` hides a word from a service that reads text.
fn as_text(content: &str) -> String {
    let compact = Json::parse(content).map_or_else(|_| content.to_owned(), |json| json.compact());
    let mut text = String::with_capacity(compact.len());
    let mut characters = compact.chars();
    while let Some(character) = characters.next() {
        match (character == '\\').then(|| characters.next()).flatten() {
            Some('n' | 'r' | 't' | 'f') => text.push(' '),
            escaped => text.extend([character].into_iter().chain(escaped)),
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use toolshed_config::document::{Format, Problems};
    use toolshed_config::fixtures::source;
    use toolshed_testing::test;

    use super::*;
    use crate::caller::Caller;
    use crate::risk::Risk;

    fn firewall(keys: &str) -> Firewall {
        let file = source("t.toml", &format!("url = 'http://f/'\n{keys}"));
        let read = file.interpret(Format::Toml, &mut Problems::default(), |root| root.read());
        Firewall::from_settings(&read.unwrap()).unwrap()
    }

    fn request(firewall: &Firewall, direction: Direction, content: &str) -> String {
        let caller = Caller { agent: "a\"".into(), ..Caller::default() };
        let action = Action { event_id: "e", caller: &caller, tool: "t", risk: Risk::Write };
        firewall.request(direction, action, content)
    }

    #[test]
    fn the_default_request_carries_the_content_as_sent() {
        assert_eq!(
            request(&firewall(""), Direction::Ingress, r#"{"n": 1.10, "s": "$tool"}"#),
            r#"{"version":1,"direction":"ingress","event_id":"e","agent":"a\"","tool":"t","risk":"write","content":{"n": 1.10, "s": "$tool"}}"#
        );
    }

    #[test]
    fn each_direction_may_have_its_own_template() {
        let firewall =
            firewall("request = {q = '$content_text'}\negress_request = {a = ['$content']}");
        assert_eq!(request(&firewall, Direction::Ingress, r#"["\u0069"]"#), r#"{"q":"[\"i\"]"}"#);
        assert_eq!(request(&firewall, Direction::Egress, "[1]"), r#"{"a":[[1]]}"#);
    }

    #[test]
    fn as_text_a_line_break_is_a_space_and_a_backslash_stays() {
        assert_eq!(as_text(r#"["a\nb\u0009c", "C:\\new\\\r"]"#), r#"["a b c","C:\\new\\ "]"#);
    }

    #[test]
    fn only_a_readable_200_with_an_allowing_value_allows() {
        let custom = "verdict_field = 'r.0.flagged'\nallow_values = [false]";
        let cases = [
            ("", 200, r#"{"decision":"allow"}"#, Verdict::Allowed),
            ("", 200, r#"{"decision":"Allow"}"#, Verdict::Blocked),
            ("", 201, r#"{"decision":"allow"}"#, Verdict::Unavailable),
            ("", 200, r#"{"decision":"deny","decision":"allow"}"#, Verdict::Unavailable),
            ("", 200, "{}", Verdict::Unavailable),
            (custom, 200, r#"{"r":[{"flagged":false}]}"#, Verdict::Allowed),
            (custom, 200, r#"{"r":[{"flagged":"false"}]}"#, Verdict::Blocked),
        ];
        for (keys, status, body, expected) in cases {
            let answer = Answer { status, body: body.into() };
            assert_eq!(firewall(keys).verdict(Some(&answer)), expected, "{body}");
        }
    }
}
