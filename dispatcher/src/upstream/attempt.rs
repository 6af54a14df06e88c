//! How far a call got, which decides whether it is charged and whether it is safe to retry.

use bytes::Bytes;
use http::{Response, request};
use parking_lot::Mutex;
use toolshed_mcp::wire::ExecutionStatus;
use toolshed_policy::refusal::Refusal;

use crate::net::{Body, Fault, HttpClient};

#[derive(Default)]
pub(crate) struct Attempt(Mutex<Stage>);

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Stage {
    #[default]
    NotSent,
    /// The provider refused the request without running the tool.
    Rejected,
    Sent,
    Answered,
}

impl Attempt {
    pub(crate) fn get_execution_status(&self) -> ExecutionStatus {
        match *self.0.lock() {
            Stage::NotSent | Stage::Rejected => ExecutionStatus::NotExecuted,
            Stage::Sent => ExecutionStatus::Unknown,
            Stage::Answered => ExecutionStatus::Executed,
        }
    }

    pub(crate) fn has_reached_provider(&self) -> bool {
        *self.0.lock() != Stage::NotSent
    }

    pub(super) fn set_stage(&self, stage: Stage) {
        *self.0.lock() = stage;
    }

    /// Sends the request that runs the tool.
    pub(super) async fn send(
        &self,
        client: &HttpClient,
        request: request::Builder,
        body: impl Into<Bytes>,
    ) -> Result<Response<Body>, Fault> {
        self.set_stage(Stage::Sent);
        client.send(request, body).await.inspect_err(|fault| {
            if matches!(fault, Fault::Blocked | Fault::Unsendable | Fault::Unreachable(_)) {
                self.set_stage(Stage::NotSent);
            }
        })
    }

    /// Ends the attempt with `fault`, in words that agree with how far it got.
    pub(super) fn fail(&self, fault: &Fault, max_output_bytes: usize) -> Refusal {
        let mut stage = self.0.lock();
        *stage = match (*stage, fault) {
            (Stage::Sent, Fault::Status(307 | 308 | 401 | 403 | 407 | 413 | 429)) => {
                Stage::Rejected
            }
            (Stage::Sent, Fault::TooLarge | Fault::Malformed(_)) => Stage::Answered,
            (unchanged, _) => unchanged,
        };
        match *stage {
            Stage::NotSent | Stage::Rejected => fault.refuse_unexecuted(),
            Stage::Sent | Stage::Answered => fault.refuse_sent(max_output_bytes),
        }
    }
}
