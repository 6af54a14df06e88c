//! Asking Open Policy Agent about a call, through its data API.

use std::borrow::Cow;

use toolshed_config::settings::Environment;
use toolshed_mcp::json::{Decimal, Json, ObjectWriter, quoted};
use toolshed_mcp::text::{shorten, visible};

use super::{Action, Answer};
use crate::refusal::{Reason, Refusal};

/// OPA computes with exact fractions, so its cost grows with a number's length when written out.
const MAX_NUMBER_DIGITS: usize = 1000;
/// A number is not written out if that would make it longer than this.
const MAX_EXPANDED_CHARS: usize = 24;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Permission {
    Outright,
    WithApproval,
}

/// By default OPA takes a built-in's error for "undefined", so an argument that made one fail
/// would slip past a rule that denies.
pub fn strict_path(path: &str) -> String {
    let separator = if path.contains('?') { '&' } else { '?' };
    format!("{path}{separator}strict-builtin-errors=true")
}

/// Refuses arguments that hold a number which OPA cannot judge.
pub fn request(
    action: Action,
    environment: Environment,
    arguments: &Json,
) -> Result<String, Refusal> {
    let (caller, arguments_text) = (action.caller, normalize_numbers(arguments)?);
    let input = |input: ObjectWriter| {
        input
            .string("event_id", action.event_id)
            .string("actor", &caller.agent)
            .string_if("user", caller.user.as_deref())
            .array("groups", caller.groups.iter().map(|group| quoted(group)))
            .array("scopes", caller.scopes.iter().map(|scope| quoted(scope)))
            .string("tool", action.tool)
            .string("risk", action.risk.into())
            .string("environment", environment.into())
            .raw("arguments", &arguments_text)
            .string("arguments_digest", &toolshed_mcp::digest::of_arguments(arguments))
    };
    Ok(ObjectWriter::with_capacity(arguments_text.len() + 256).object("input", input).finish())
}

/// Gives each value one spelling. OPA 1.17 compares text first, and finds `50000.0` equal to `5`.
fn normalize_numbers<'a>(arguments: &'a Json) -> Result<Cow<'a, str>, Refusal> {
    let mut problem = None;
    let text = arguments.replace_numbers(&mut |number| {
        normalize_number(number).inspect_err(|found| problem = Some(*found)).ok()?
    });
    match problem {
        None => Ok(text),
        Some(problem) => Err(Reason::InvalidArguments.because(format!(
            "Invalid arguments: a number {problem}, so policy cannot judge it. \
             Correct it and call again."
        ))),
    }
}

/// `None` for a number that already has its one spelling.
fn normalize_number(text: &str) -> Result<Option<String>, &'static str> {
    if text.len() <= MAX_EXPANDED_CHARS && text.bytes().all(|byte| byte.is_ascii_digit()) {
        return Ok(None);
    }
    let is_bounded = |value: &Decimal| {
        text.len() <= MAX_NUMBER_DIGITS
            && value.integer_digit_count().unsigned_abs() <= MAX_NUMBER_DIGITS as u64
    };
    let value = Decimal::parse(text).filter(is_bounded).ok_or("has too many digits")?;
    // `10.00000000000000001` would pass `id != 10`, and most providers would then read 10.
    if !value.is_integer() && text.parse().is_ok_and(|rounded: f64| rounded.fract() == 0.0) {
        return Err("has a fraction that a double would lose");
    }
    let plain = value.to_plain(MAX_EXPANDED_CHARS.max(text.len()));
    Ok(Some(plain.unwrap_or_else(|| value.to_string())))
}

/// What the operator should be told about an answer that holds no decision. It quotes nothing of
/// the answer, which could repeat the arguments.
pub fn diagnose_answer(answer: Option<&Answer>) -> Option<String> {
    let reply = match Answer::read_json(answer) {
        Ok(reply) => reply,
        Err(cause) => return Some(cause),
    };
    let cause = match reply.get("result") {
        None => {
            "the decision is undefined; check the decision's path in `opa.url`, that the policy \
             is loaded, and that the rule has a default"
        }
        Some(result) if result.get("allow").unwrap_or(result).as_bool().is_none() => {
            "the decision is neither a boolean nor an object with a boolean `allow`; check the \
             decision's path in `opa.url`"
        }
        Some(_) => return None,
    };
    Some(cause.to_owned())
}

/// The decision is `true`, or an object with `allow`, and optionally `require_approval` and `reason`.
pub fn permission(answer: Option<&Answer>) -> Result<Permission, Refusal> {
    let reply = Answer::read_json(answer).map_err(|_| {
        let message = "The policy engine did not answer, so the tool did not run. Retry later.";
        Reason::PolicyUnavailable.because(message)
    })?;
    // OPA answers an undefined decision with an empty object.
    let allow = reply.at("result.allow").or(reply.get("result"));
    if allow.and_then(Json::as_bool) != Some(true) {
        let reason = reply.at("result.reason").and_then(Json::as_str);
        let reason = reason.map(|reason| format!(": {}", visible(&shorten(reason, 300))));
        let reason = reason.unwrap_or_default();
        let message = format!("Policy denied this call{reason}. Do not repeat it unchanged.");
        return Err(Reason::PolicyDenied.because(message));
    }
    match reply.at("result.require_approval").map(Json::as_bool) {
        None | Some(Some(false)) => Ok(Permission::Outright),
        Some(_) => Ok(Permission::WithApproval),
    }
}

#[cfg(test)]
mod tests {
    use toolshed_testing::test;

    use super::*;

    #[test]
    fn each_value_has_one_spelling_or_is_refused() {
        let normalize =
            |source| Some(normalize_numbers(&Json::parse(source).ok()?).ok()?.into_owned());
        assert_eq!(
            normalize("[50000.0, 5e4, 1.10, -0.0, 15e-1, 1.50e300, -123456789012345678901234567]")
                .unwrap(),
            "[50000, 50000, 1.1, 0, 1.5, 15e299, -123456789012345678901234567]"
        );
        let long = "7".repeat(MAX_NUMBER_DIGITS + 1);
        for source in ["1e999999", "1e-999999", "1e99999999999", "10.00000000000000001", &long] {
            assert_eq!(normalize(source), None, "{source}");
        }
    }

    #[test]
    fn only_an_explicit_allow_allows() {
        let cases = [
            (200, r#"{"result":true}"#, Ok(Permission::Outright)),
            (
                200,
                r#"{"result":{"allow":true,"require_approval":false}}"#,
                Ok(Permission::Outright),
            ),
            (
                200,
                r#"{"result":{"allow":true,"require_approval":1}}"#,
                Ok(Permission::WithApproval),
            ),
            (200, r#"{"result":{"require_approval":true}}"#, Err(Reason::PolicyDenied)),
            (200, r#"{"result":"true"}"#, Err(Reason::PolicyDenied)),
            (200, "{}", Err(Reason::PolicyDenied)),
            (500, r#"{"result":true}"#, Err(Reason::PolicyUnavailable)),
        ];
        for (status, body, expected) in cases {
            let found = permission(Some(&Answer { status, body: body.into() }));
            assert_eq!(found.map_err(|refusal| refusal.reason), expected, "{body}");
        }
    }
}
