//! The pipeline's approval stages: finding a call's approval, and consuming it as the call runs.

use toolshed_filter::link::Admitted;
use toolshed_policy::refusal::{Reason, Refusal};
use toolshed_registry::model::Tool;

use super::Call;
use crate::approvals::request;
use crate::dispatcher::Dispatcher;
use crate::upstream::arguments::Arguments;

impl Call<'_> {
    /// Refuses a call that still needs a person. Returns the approval that it is to consume, if any.
    pub(super) async fn find_approval(
        &mut self,
        tool: &Tool,
        admitted: &Admitted,
        arguments: &Arguments<'_>,
    ) -> Result<Option<Box<request::Request>>, Refusal> {
        let is_needed = tool.contract.needs_approval || admitted.approval_demanded;
        if !is_needed && admitted.approved_digest.is_none() {
            return Ok(None);
        }
        let arguments = arguments.tree()?;
        if let Some(digest) = &admitted.approved_digest {
            request::check_enforcers_digest(digest, arguments)?;
            self.event.approver = Some("(enforcer)".into());
            return Ok(None);
        }
        // Nobody is asked about a call that its quota would refuse.
        Box::pin(self.check_quota(tool)).await?;
        let Dispatcher { approvals, settings, .. } = self.dispatcher;
        let call = request::Call::new(self.caller, tool, settings, arguments);
        let legacy_binding = self.find_legacy_binding(&call, tool);
        let event_id = &self.request.event_id;
        let request = approvals.request_for(call, legacy_binding.as_deref(), arguments, event_id);
        let request = Box::pin(request).await?;
        self.event.approval_id = Some(request.id.clone());
        request.approver()?;
        Ok(Some(request.into()))
    }

    /// A request of release 0.1.0 does not name the provider's credential, so it applies only while
    /// that is the one that the dispatcher started with.
    fn find_legacy_binding(&self, call: &request::Call, tool: &Tool) -> Option<String> {
        let Dispatcher { initial_providers, checks, .. } = self.dispatcher;
        let initial = initial_providers.get(&tool.provider.name)?;
        let is_unchanged = initial.auth == tool.provider.auth && initial.tls == tool.provider.tls;
        is_unchanged.then(|| call.compute_legacy_binding(tool, checks))
    }

    /// An approval that another call has just used, or that has just expired, is asked for again.
    pub(super) async fn consume_approval(
        &mut self,
        approval: &request::Request,
        tool: &Tool,
        admitted: &Admitted,
        arguments: &Arguments<'_>,
    ) -> Result<(), Refusal> {
        if self.dispatcher.approvals.take(approval).await? {
            self.event.approver = Some(approval.approver()?.to_owned());
            return Ok(());
        }
        self.refund_quota().await;
        self.find_approval(tool, admitted, arguments).await?;
        Err(Reason::Busy
            .because("The tool did not run: its approval has just changed. Call again."))
    }
}
