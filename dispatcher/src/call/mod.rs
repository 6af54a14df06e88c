//! One call, from the filter's verdict to the reply. Every step can refuse, and every end is recorded.

mod approval;
mod quota;

use std::pin::pin;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use toolshed_filter::link::call_frame::Kind;
use toolshed_filter::link::call_request::Verdict;
use toolshed_filter::link::{Admitted, CallRequest};
use toolshed_mcp::json::Json;
use toolshed_mcp::wire::RpcError;
use toolshed_policy::caller::{Caller, CallerId};
use toolshed_policy::inspect::{Action, Direction};
use toolshed_policy::output::{Output, Scrubber};
use toolshed_policy::refusal::{Reason, Refusal};
use toolshed_policy::result::Stamp;
use toolshed_policy::risk::Risk;
use toolshed_registry::model::{Tool, is_portable_name};

use crate::audit::event::{Event, Outcome};
use crate::dispatcher::Dispatcher;
use crate::limits::slots;
use crate::response_buffer::{Progress, Reply};
use crate::snapshot::{Snapshot, Target};
use crate::task::spawn_if_running;
use crate::telemetry::Trace;
use crate::upstream::arguments::Arguments;
use crate::upstream::{Attempt, Invocation, OnBehalf, Prepared};

struct Call<'a> {
    dispatcher: &'a Dispatcher,
    snapshot: &'a Snapshot,
    request: &'a CallRequest,
    caller: &'a Caller,
    caller_id: CallerId,
    attempt: &'a Attempt,
    charge: Option<quota::Charge>,
    trace: &'a Trace<'a>,
    started: Instant,
    event: Event<'a>,
}

pub(crate) async fn run(
    dispatcher: &Dispatcher,
    request: &CallRequest,
    progress: Option<Progress>,
) -> Reply {
    let (snapshot, nobody) = (dispatcher.snapshot.load_full(), Caller::default());
    let caller = request.caller.as_ref().unwrap_or(&nobody);
    let event = Event {
        event_id: &request.event_id,
        request_id: &request.request_id,
        agent: &caller.agent,
        user: caller.user.as_deref(),
        // Whatever else an agent puts in a name could be anything, even a secret.
        tool: if is_portable_name(&request.tool) { &request.tool } else { "(invalid name)" },
        catalogue_digest: &snapshot.published.digest,
        firewall_ingress: request.firewall_verdict.parse().ok(),
        ..Event::under(&snapshot.registry)
    };
    let trace = &dispatcher.telemetry.trace(request.trace.as_ref());
    let attempt = &Attempt::default();
    let mut call = Call {
        dispatcher,
        snapshot: &snapshot,
        request,
        caller,
        caller_id: CallerId::new(caller),
        attempt,
        charge: None,
        trace,
        started: Instant::now(),
        event,
    };
    let ending = dispatcher.lifecycle.unless_cut_off(pin!(call.serve(progress))).await;
    call.conclude(ending).await
}

impl<'a> Call<'a> {
    async fn serve(&mut self, progress: Option<Progress>) -> Result<(Reply, Outcome), Refusal> {
        let (target, admitted) = self.admit().await?;
        let Target { tool, upstream, .. } = target;
        let mut arguments = Arguments::of(admitted)?;
        let prepared = match Prepared::new(tool, &arguments) {
            Ok(prepared) => prepared,
            Err(refusal) => return Err(Box::pin(self.charge_refusal(Some(tool), refusal)).await),
        };
        let approval = self.find_approval(tool, admitted, &arguments).await?;
        arguments.drop_tree();
        upstream.check_route(tool, self.caller_id)?;
        let on_behalf = OnBehalf {
            caller: self.caller,
            subject_token: admitted.subject_token.as_deref(),
            vault: &self.dispatcher.vault,
        };
        let credential = upstream.credential_for(&on_behalf).await?;
        let slot_wait = Duration::from_millis(self.dispatcher.settings.quotas.slot_wait_ms.into());
        let redis = self.dispatcher.redis.as_ref();
        let slots = slots::take(
            &tool.provider,
            (target.tool_slots, target.bulkhead),
            self.caller_id,
            redis,
            slot_wait,
        )
        .await?;
        self.reauthorize(admitted)?;
        // These come last, so that a call refused as busy or without a credential costs neither
        // quota nor its approval.
        self.charge_quota(tool).await?;
        if let Some(approval) = approval {
            Box::pin(self.consume_approval(&approval, tool, admitted, &arguments)).await?;
        }

        // While the log is failing, even a read must show that it can be recorded.
        if tool.contract.risk != Risk::Read
            || self.event.approver.is_some()
            || self.dispatcher.audit.is_failing()
        {
            self.dispatcher.audit.record(&self.event).await?;
        }
        let relay =
            progress.zip(admitted.progress_token.clone()).map(|(to, token)| self.relay(to, token));
        let invocation = Invocation {
            tool,
            caller: self.caller,
            caller_id: self.caller_id,
            attempt: self.attempt,
            credential: &credential,
            sessions: &self.dispatcher.sessions,
            session_reset: Default::default(),
            event_id: &self.request.event_id,
            trace: self.trace.onward(),
            on_progress: relay.as_ref().map(|relay| relay as _),
        };
        let (stamp, with_notice) =
            (self.stamp(), self.dispatcher.settings.results.untrusted_notice);
        let render =
            |output: Output| (stamp.output(&output, with_notice), output.is_error, output.redacted);
        let (result, is_error, redacted) = upstream.call(prepared, &invocation, render).await?;
        drop(slots);

        (self.event.redacted, self.event.result_bytes) = (redacted, result.len());
        self.inspect(tool.contract.risk, &result).await?;
        Ok((
            self.dispatcher.outbox.admit(self.caller_id, result)?,
            if is_error { Outcome::ToolError } else { Outcome::Ok },
        ))
    }

    /// Checks the grant again. A call that the filter refused counts against its own caller.
    async fn admit(&mut self) -> Result<(Target<'a>, &'a Admitted), Refusal> {
        self.check_provider_is_available()?;
        let known = self.snapshot.target(&self.request.tool);
        self.event.tool = known.map_or(self.event.tool, |target| &target.tool.contract.name);
        self.event.provider = known.map(|target| target.tool.provider.name.as_str());
        self.event.risk = known.map(|target| target.tool.contract.risk);
        let granted = known.filter(|target| target.tool.contract.is_granted_to(self.caller));
        let Some(target) = granted else {
            let refusal =
                if known.is_some() { Reason::NotGranted } else { Reason::UnknownTool }.because("");
            // Even out of quota, the answer must be that of a tool that does not exist.
            self.charge_refusal(None, refusal.clone()).await;
            return Err(refusal);
        };
        match &self.request.verdict {
            Some(Verdict::Admitted(admitted))
                if admitted.contract_digest
                    == target.tool.contract.digest(&self.dispatcher.checks) =>
            {
                self.event.request_bytes = admitted.arguments.len();
                Ok((target, admitted))
            }
            Some(Verdict::Refused(refused)) => {
                let refusal = Refusal::from(refused);
                Err(match refusal.reason {
                    // The tool is granted here, so the filter's catalogue is behind.
                    Reason::UnknownTool | Reason::NotGranted => catalogue_changed(),
                    Reason::RateLimited | Reason::ProfileDenied => refusal,
                    _ => self.charge_refusal(Some(target.tool), refusal).await,
                })
            }
            _ => Err(catalogue_changed()),
        }
    }

    /// The registry may have withdrawn or changed the tool while the call waited for a slot.
    fn reauthorize(&self, admitted: &Admitted) -> Result<(), Refusal> {
        let current = self.dispatcher.snapshot.load();
        let has_same_contract =
            |tool: &Tool| tool.contract.digest(&self.dispatcher.checks) == admitted.contract_digest;
        let is_authorized = std::ptr::eq(&**current, self.snapshot)
            || current.registry.tools.get(&self.request.tool).is_some_and(has_same_contract);
        is_authorized.then_some(()).ok_or_else(catalogue_changed)
    }

    /// A provider is unavailable if a reload could not set it up.
    fn check_provider_is_available(&mut self) -> Result<(), Refusal> {
        let tool = self.snapshot.find_unavailable_tool(&self.request.tool);
        let Some(tool) = tool.filter(|tool| tool.contract.is_granted_to(self.caller)) else {
            return Ok(());
        };
        self.event.provider = Some(&tool.provider.name);
        self.event.risk = Some(tool.contract.risk);
        Err(Reason::ProviderUnavailable.because(
            "The provider is not set up, so the tool did not run. Tell the gateway's operator.",
        ))
    }

    /// Passes on progress that increases. Its text is not inspected, so an enforcing firewall drops it.
    fn relay(&self, to: Progress, token: String) -> impl Fn(&Json, Scrubber) + Sync + use<> {
        let with_message =
            !self.dispatcher.checks.firewall.as_ref().is_some_and(|firewall| firewall.enforces);
        let reached = Mutex::new(f64::NEG_INFINITY);
        move |params, scrubber| {
            let mut reached = reached.lock();
            if let Some((position, params)) = scrubber.progress(params, &token, with_message)
                && position > *reached
            {
                *reached = position;
                to.offer(params);
            }
        }
    }

    async fn inspect(&mut self, risk: Risk, result: &str) -> Result<(), Refusal> {
        let Some(firewall) = &self.dispatcher.firewall else { return Ok(()) };
        let CallRequest { event_id, tool, .. } = self.request;
        let verdict =
            firewall.inspect(Action { event_id, caller: self.caller, tool, risk }, result).await;
        self.event.firewall_egress = Some(verdict);
        firewall.contract.refusal(Direction::Egress, verdict).map_or(Ok(()), Err)
    }

    /// Nothing is released before its event is written.
    async fn conclude(mut self, ending: Result<(Reply, Outcome), Refusal>) -> Reply {
        self.refund_quota().await;
        self.end_as(
            ending
                .as_ref()
                .map_or_else(|refusal| Outcome::Refused(refusal.reason), |(_, outcome)| *outcome),
        );
        let recorded = self.dispatcher.audit.record(&self.event).await;
        match (ending, recorded) {
            (Ok((reply, _)), Ok(())) => reply,
            (Err(refusal), _) => self.refuse(refusal),
            (Ok(_), Err(refusal)) => {
                self.end_as(Outcome::Refused(refusal.reason));
                self.refuse(refusal)
            }
        }
    }

    fn refuse(&self, refusal: Refusal) -> Reply {
        let refusal = &refusal.with_execution_status(self.attempt.get_execution_status());
        if refusal.reason.hides_the_tool() {
            let is_renamed = refusal.reason == Reason::ProfileDenied;
            let name = if is_renamed { &refusal.message } else { &self.request.tool };
            return Reply::small(Kind::Error, RpcError::unknown_tool(name).to_json());
        }
        let mut reply = Reply::small(Kind::Result, self.stamp().refusal(refusal));
        if refusal.reason == Reason::RateLimited {
            reply.frame.exhausted_ms = refusal.retry_after_ms().unwrap_or_default();
        }
        reply
    }

    fn end_as(&mut self, outcome: Outcome) {
        self.event.outcome = outcome;
        let has_result = matches!(outcome, Outcome::Ok | Outcome::ToolError);
        self.event.execution_status = (!has_result).then(|| self.attempt.get_execution_status());
        self.event.duration_ms = self.started.elapsed().as_micros() as f64 / 1000.0;
    }

    fn stamp(&self) -> Stamp<'a> {
        Stamp { event_id: &self.request.event_id, era: self.request.era() }
    }
}

/// Telemetry gets the final outcome here, since a call is dropped unfinished if its agent disconnects.
impl Drop for Call<'_> {
    fn drop(&mut self) {
        if self.event.outcome == Outcome::Started {
            self.end_as(Outcome::Cancelled);
            self.dispatcher.audit.queue(&self.event);
            spawn_if_running(self.refund_quota());
        }
        self.dispatcher.telemetry.observe(&self.event, self.trace);
    }
}

fn catalogue_changed() -> Refusal {
    let message =
        "This tool has just been changed, so it did not run. List the tools and call again.";
    Reason::CatalogueChanged.because(message).retry_after(Duration::from_millis(500))
}
