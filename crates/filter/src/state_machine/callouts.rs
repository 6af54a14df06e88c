//! A judged call on its way to the dispatcher: first past the policy engine, then past the firewall.

use std::rc::Rc;

use toolshed_mcp::json::Json;
use toolshed_policy::inspect::opa::{self, Permission};
use toolshed_policy::inspect::{self, Action, Answer, Checks, Direction};
use toolshed_policy::refusal::Refusal;

use super::transcode::Framing;
use super::{Host, Worker};
use crate::config::Service;
use crate::link::CallRequest;
use crate::link::call_request::Verdict;

pub(super) struct Call {
    pub(super) message: CallRequest,
    /// The agent's request id, as JSON text.
    pub(super) id: String,
    pub(super) framing: Framing,
    pub(super) consultation: Option<Consultation>,
}

/// The questions still to be answered. The one being asked is the first that is left.
pub(super) struct Consultation {
    checks: Rc<Checks>,
    for_opa: Option<String>,
    for_firewall: Option<String>,
}

#[derive(PartialEq)]
pub(super) enum Progress {
    Waiting,
    Decided,
}

impl Consultation {
    pub(super) fn plan(
        checks: &Rc<Checks>,
        action: Action,
        arguments: &Json,
    ) -> Result<Option<Self>, Refusal> {
        let for_opa =
            checks.opa_timeout.map(|_| opa::request(action, checks.environment, arguments));
        let for_opa = for_opa.transpose()?;
        let for_firewall =
            checks.firewall.as_ref().map(|f| f.request(Direction::Ingress, action, arguments.raw));
        let is_needed = for_opa.is_some() || for_firewall.is_some();
        Ok(is_needed.then(|| Self { checks: checks.clone(), for_opa, for_firewall }))
    }
}

impl Call {
    /// Asks the next question, if one is left.
    pub(super) fn advance(&mut self, worker: &Worker, host: &impl Host) -> Progress {
        let Some(open) = &self.consultation else { return Progress::Decided };
        let (service, body, timeout) = match (&open.for_opa, &open.for_firewall) {
            (Some(body), _) => (&worker.config.opa, body, open.checks.opa_timeout),
            (None, Some(body)) => {
                (&worker.config.firewall, body, open.checks.firewall.as_ref().map(|f| f.timeout))
            }
            (None, None) => return Progress::Decided,
        };
        let asked = service.as_ref().zip(timeout);
        if asked.is_some_and(|(service, timeout)| {
            worker.post_json(service, body, timeout.duration(), host)
        }) {
            return Progress::Waiting;
        }
        worker.warn_sparingly(
            "cannot call out: check the filter's `firewall` and `opa` clusters",
            host,
        );
        self.on_answer(None, worker, host)
    }

    pub(super) fn on_answer(
        &mut self,
        answer: Option<Answer>,
        worker: &Worker,
        host: &impl Host,
    ) -> Progress {
        match self.take_answer(answer.as_ref(), worker, host) {
            Ok(()) => self.advance(worker, host),
            Err(refusal) => self.refuse(refusal),
        }
    }

    fn take_answer(
        &mut self,
        answer: Option<&Answer>,
        worker: &Worker,
        host: &impl Host,
    ) -> Result<(), Refusal> {
        let Some(open) = &mut self.consultation else { return Ok(()) };
        if open.for_opa.take().is_some() {
            let permission = opa::permission(answer).inspect_err(|_| {
                if let Some(cause) = opa::diagnose_answer(answer) {
                    warn_of_failure("OPA", worker.config.opa.as_ref(), &cause, worker, host);
                }
            })?;
            if let Some(Verdict::Admitted(admitted)) = &mut self.message.verdict {
                admitted.approval_demanded = permission == Permission::WithApproval;
            }
        } else if let (Some(_), Some(firewall)) = (open.for_firewall.take(), &open.checks.firewall)
        {
            let verdict: inspect::Verdict = firewall.verdict(answer);
            if verdict == inspect::Verdict::Unavailable {
                let (service, cause) = (&worker.config.firewall, firewall.diagnose_answer(answer));
                warn_of_failure("the firewall", service.as_ref(), &cause, worker, host);
            }
            self.message.firewall_verdict = <&str>::from(verdict).to_owned();
            firewall.refusal(Direction::Ingress, verdict).map_or(Ok(()), Err)?;
        }
        Ok(())
    }

    /// Drops the arguments: the dispatcher only records and charges a refused call.
    fn refuse(&mut self, refusal: Refusal) -> Progress {
        self.message.verdict = Some(Verdict::Refused(refusal.into()));
        Progress::Decided
    }

    pub(super) fn is_admitted(&self) -> bool {
        matches!(self.message.verdict, Some(Verdict::Admitted(_)))
    }
}

/// The query of the service's URL is left out, since it could hold a key.
fn warn_of_failure(
    name: &str,
    service: Option<&Service>,
    cause: &str,
    worker: &Worker,
    host: &impl Host,
) {
    let path = service.and_then(|service| service.path.split('?').next()).unwrap_or_default();
    worker.warn_sparingly(&format!("no decision from {name} at {path}: {cause}"), host);
}
