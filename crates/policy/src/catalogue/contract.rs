//! One tool as the filter knows it: no endpoint and no secret.

use std::ops::Not;
use std::sync::OnceLock;

use serde::{Deserialize, Serialize};
use toolshed_config::document::RawJson;
use toolshed_mcp::json::{Json, ObjectWriter};
use toolshed_mcp::wire::Era;
use toolshed_mcp::wire::listing::schema_for;
use toolshed_redact::{MARKER, has_marker};

use crate::caller::Caller;
use crate::grants::{self, Decision, Grant};
use crate::inspect::Checks;
use crate::narrowing::Origin;
use crate::refusal::{Reason, Refusal};
use crate::risk::Risk;
use crate::schema::{Clock, Mismatch, Schema};

/// A new field must be left out of the serialized form while it has its default value, so that a
/// filter one release behind still agrees on the digest of every tool that does not use it.
#[derive(Serialize, Deserialize)]
pub struct Contract {
    pub name: String,
    pub title: Option<String>,
    pub description: Option<String>,
    pub input_schema: Schema,
    pub output_schema: Option<Schema>,
    pub annotations: Option<RawJson>,
    pub risk: Risk,
    pub tags: Vec<String>,
    pub grants: Vec<Grant>,
    #[serde(default, skip_serializing_if = "Not::not")]
    pub needs_approval: bool,
    #[serde(default, skip_serializing_if = "Not::not")]
    pub needs_caller_token: bool,
    #[serde(default, skip_serializing_if = "Not::not")]
    pub allows_marker: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub origin: Option<Origin>,
    #[serde(skip)]
    pub digest: OnceLock<String>,
}

impl Contract {
    /// Each half computes this from what it understood, so policy that one missed shows as a difference.
    pub fn digest(&self, checks: &Checks) -> &str {
        self.digest.get_or_init(|| toolshed_mcp::digest::of_value(&(self, checks)))
    }

    pub fn is_granted_to(&self, caller: &Caller) -> bool {
        grants::decide(&self.grants, caller, None) != Decision::NotGranted
    }

    /// Everything about a call that can be decided without asking anyone. Returns the grant's subject.
    pub fn judge<'a>(
        &'a self,
        caller: &Caller,
        arguments: &'a Json,
        clock: Clock,
    ) -> Result<grants::Subject<'a>, Refusal> {
        let decision = match grants::decide(&self.grants, caller, Some(arguments)) {
            Decision::NotGranted => {
                return Err(Reason::NotGranted.because("No grant names this caller."));
            }
            Decision::Allowed(subject) => Ok(subject),
            Decision::Denied(subject, denial) => Err(Reason::PolicyDenied.because(format!(
                "Policy denied this call: for {subject}, {denial}. Change the arguments or stop."
            ))),
        };
        check_arguments(&self.input_schema, arguments, clock)?;
        if !self.allows_marker && arguments.any_text(&has_marker) {
            return Err(Reason::InvalidArguments.because(format!(
                "The arguments contain {MARKER}, which stands for a value that you were not shown. \
                 Writing it would destroy that value. Leave that part out."
            )));
        }
        decision
    }

    /// The tool as `tools/list` shows it.
    pub fn listing(&self, era: Era) -> String {
        self.listing_as(&self.name, era)
    }

    pub(super) fn listing_as(&self, name: &str, era: Era) -> String {
        let output_schema = self.output_schema.as_ref();
        // Before 2026-07-28, structured results are objects.
        let output_schema = output_schema.filter(|s| era == Era::Modern || s.describes_object());
        ObjectWriter::with_capacity(self.input_schema.text().len())
            .string("name", name)
            .string_if("title", self.title.as_deref())
            .string_if("description", self.description.as_deref())
            .raw("inputSchema", &schema_for(era, self.input_schema.text()))
            .raw_if("outputSchema", output_schema.map(|s| schema_for(era, s.text())).as_deref())
            .raw_if("annotations", self.annotations.as_deref())
            .finish()
    }
}

pub(super) fn check_arguments(
    schema: &Schema,
    arguments: &Json,
    clock: Clock,
) -> Result<(), Refusal> {
    let problem = match schema.validate_arguments(arguments, clock) {
        Ok(()) => return Ok(()),
        Err(Mismatch::Invalid(violations)) => {
            let explanations = violations.into_iter().map(|violation| violation.explanation);
            explanations.collect::<Vec<_>>().join("; ")
        }
        Err(Mismatch::TooCostly) => "they take too long to check; send less at once".into(),
        Err(Mismatch::BadSchema) => {
            let message = "This tool's schema cannot be used. Tell the gateway's operator.";
            return Err(Reason::GatewayUnavailable.because(message));
        }
    };
    let message = format!("Invalid arguments: {problem}. Correct them and call again.");
    Err(Reason::InvalidArguments.because(message))
}
