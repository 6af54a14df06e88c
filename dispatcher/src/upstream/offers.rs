//! Asking a provider what it offers, for an operator's review.

use toolshed_config::document::RawJson;
use toolshed_registry::drift::Status;
use toolshed_registry::model::Registry;
use toolshed_registry::upstream_tool::Offer;

use super::Upstream;

impl Upstream {
    pub(crate) async fn drift(&self, registry: &Registry) -> Status {
        if let Some(status) = Status::without_asking(&self.provider) {
            return status;
        }
        match self.offers().await {
            Ok(offers) => Status::compare(registry, &self.provider.name, &offers),
            Err(reason) => Status::Unreachable { reason },
        }
    }

    /// An MCP provider's tools, listed with its own credential.
    pub async fn offers(&self) -> Result<Vec<Offer>, String> {
        let credential = self.credentials.current().await.map_err(|refusal| refusal.message)?;
        let listed = self.list_tools(&credential).await.map_err(|fault| fault.to_string())?;
        let holds_secret = |text: &str| credential.secrets.occur_in(text);
        let leaks = |tool: &RawJson| tool.parse().is_some_and(|tool| tool.any_text(&holds_secret));
        if listed.iter().any(leaks) {
            return Err("its list of tools repeats its credential".into());
        }
        Ok(listed.iter().map(Offer::from_mcp).collect())
    }
}
