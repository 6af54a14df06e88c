//! The pipeline's quota stages. A budget that callers share counts only calls that reach a provider.

use std::time::Instant;

use toolshed_policy::refusal::{Reason, Refusal};
use toolshed_registry::model::Tool;

use super::Call;
use crate::limits::budget::{self, Budget, Usage};

/// What a call has spent, and when.
pub(super) struct Charge {
    budgets: Vec<Budget>,
    charged_at: Instant,
}

impl Call<'_> {
    pub(super) async fn check_quota(&self, tool: &Tool) -> Result<(), Refusal> {
        self.dispatcher.quotas.spend(&self.list_budgets(Some(tool)), Usage::Check).await
    }

    pub(super) async fn charge_quota(&mut self, tool: &Tool) -> Result<(), Refusal> {
        let budgets = self.list_budgets(Some(tool));
        self.dispatcher.quotas.spend(&budgets, Usage::Call).await?;
        self.charge = (!budgets.is_empty()).then(|| Charge { budgets, charged_at: Instant::now() });
        Ok(())
    }

    /// Counts a refused call against its own caller. One who is out of quota is told that instead.
    pub(super) async fn charge_refusal(&self, tool: Option<&Tool>, refusal: Refusal) -> Refusal {
        match self.dispatcher.quotas.spend(&self.list_budgets(tool), Usage::Refusal).await {
            Err(exhausted) if exhausted.reason == Reason::RateLimited => exhausted,
            _ => refusal,
        }
    }

    /// Gives back the charge of a call that was never sent. The future may outlive the call.
    pub(super) fn refund_quota(&mut self) -> impl Future<Output = ()> + use<> {
        let charge = self.charge.take().filter(|_| !self.attempt.has_reached_provider());
        let refund = charge.map(|charge| (charge, self.dispatcher.quotas.clone()));
        async move {
            if let Some((Charge { budgets, charged_at }, quotas)) = refund {
                Box::pin(quotas.refund(&budgets, charged_at.elapsed())).await;
            }
        }
    }

    fn list_budgets(&self, tool: Option<&Tool>) -> Vec<Budget> {
        let (quotas, registry) = (&self.dispatcher.settings.quotas, &self.snapshot.registry);
        budget::list_budgets(quotas, registry, (self.caller, self.caller_id), tool)
    }
}
