//! Holding a call until a person has approved it, and letting it through once.

mod redis_store;
pub(crate) mod request;
#[cfg(test)]
mod tests;
mod webhook;

use std::sync::Arc;

use parking_lot::Mutex;
use redis_store::RedisStore;
use request::{Call, Filing, Ledger, Request, State};
use toolshed_config::settings::{self, Settings};
use toolshed_mcp::json::Json;
use toolshed_policy::refusal::{Reason, Refusal};
use webhook::Webhook;

use crate::clock::wall_clock_ms;
use crate::random;
use crate::setup::SetupError;
use crate::store::redis::{Redis, Unavailable, retry};

pub(crate) struct Approvals {
    settings: settings::Approvals,
    store: Store,
    webhook: Option<Arc<Webhook>>,
}

enum Store {
    Memory(Mutex<Ledger>),
    Redis(Arc<RedisStore>),
}

impl Approvals {
    pub(crate) fn new(settings: &Settings, redis: Option<Redis>) -> Result<Self, SetupError> {
        let Settings { approvals, environment, state_dir, .. } = settings;
        let store = match redis {
            Some(redis) => {
                Store::Redis(RedisStore::new(redis, approvals, *environment, state_dir).into())
            }
            None => Store::Memory(Mutex::default()),
        };
        let webhook = approvals.webhook_url_env.as_deref().map(Webhook::new).transpose()?;
        Ok(Self { settings: approvals.clone(), store, webhook: webhook.map(Arc::new) })
    }

    /// The request for this call, which is filed now if it has none.
    pub(crate) async fn request_for(
        &self,
        call: Call,
        legacy_binding: Option<&str>,
        arguments: &Json<'_>,
        event_id: &str,
    ) -> Result<Request, Refusal> {
        let now_ms = wall_clock_ms();
        let request = Request {
            id: random::hex::<8>(),
            call,
            event_id: event_id.to_owned(),
            requested_at_ms: now_ms,
            expires_at_ms: now_ms + self.settings.ttl_seconds.duration().as_millis() as u64,
            state: State::pending(arguments, &self.settings)?,
        };
        let filing = match &self.store {
            Store::Memory(ledger) => ledger.lock().file(&request, &self.settings, now_ms),
            Store::Redis(store) => {
                let filing = store.file(&request, legacy_binding, &self.settings).await;
                filing
                    .inspect_err(|_| self.announce_if_filed(store, &request.id))
                    .map_err(unavailable)?
            }
        };
        match filing {
            Filing::Known(known) => Ok(*known),
            Filing::Filed => {
                self.webhook.iter().for_each(|webhook| webhook.announce(&request));
                Ok(request)
            }
            Filing::Full => Err(Reason::ApprovalUnavailable.because(
                "The tool did not run: too many calls already wait for approval. \
                 Ask the user to have those decided first.",
            )),
        }
    }

    /// Redis may still file a request after a timeout. A repeated call would find it, and no
    /// approver would have been told.
    fn announce_if_filed(&self, store: &Arc<RedisStore>, id: &str) {
        let Some(webhook) = self.webhook.clone() else { return };
        let (store, id) = (store.clone(), id.to_owned());
        tokio::spawn(async move {
            if let Ok(Some(request)) = retry(|| store.get(&id)).await {
                webhook.announce(&request);
            }
        });
    }

    /// Removes an approval. Of all who try at once, on any replica, one is told `true`.
    pub(crate) async fn take(&self, approval: &Request) -> Result<bool, Refusal> {
        match &self.store {
            Store::Memory(ledger) => Ok(ledger.lock().settle(approval, None, wall_clock_ms())),
            Store::Redis(store) => store.consume(approval).await.map_err(unavailable),
        }
    }

    /// Oldest first.
    pub(crate) async fn pending(&self) -> Result<Vec<Request>, Unavailable> {
        let mut pending = match &self.store {
            Store::Memory(ledger) => ledger.lock().pending(wall_clock_ms()),
            Store::Redis(store) => store.list_pending().await?,
        };
        pending.sort_by_key(|request| request.requested_at_ms);
        Ok(pending)
    }

    pub(crate) async fn get(&self, id: &str) -> Result<Option<Request>, Unavailable> {
        match &self.store {
            Store::Memory(ledger) => Ok(ledger.lock().get(id, wall_clock_ms())),
            Store::Redis(store) => store.get(id).await,
        }
    }

    /// Returns `false` if `pending` has expired or has another decision. It is safe to retry.
    pub(crate) async fn save_decision(
        &self,
        pending: &Request,
        decided: &Request,
    ) -> Result<bool, Unavailable> {
        match &self.store {
            Store::Memory(ledger) => {
                Ok(ledger.lock().settle(pending, Some(decided), wall_clock_ms()))
            }
            Store::Redis(store) => store.settle(pending, Some(decided)).await,
        }
    }
}

fn unavailable(_: Unavailable) -> Refusal {
    Reason::ApprovalUnavailable
        .because("Approvals cannot be checked now, so the tool did not run. Retry shortly.")
}
