//! Requests in the Redis that replicas share.
//!
//! Two checks keep a rollback of Redis from bringing back a used approval. An approval is valid only
//! on the Redis process that stored it, and replicas remember the ids of those that were used.

use std::path::Path;
use std::sync::LazyLock;
use std::time::Duration;

use redis::{Cmd, Script, ScriptInvocation};
use toolshed_config::settings::{Approvals, Environment};
use toolshed_mcp::digest;

use crate::approvals::request::{Call, FIRST_REQUEST_WEIGHT, Filing, Request};
use crate::clock::wall_clock_ms;
use crate::store::redis::{Redis, Revocations, Unavailable};

/// Added to the time for which a used id is remembered, since clocks and TTL settings differ.
const RETENTION_MARGIN: Duration = Duration::from_secs(3600);
/// An attempt may find a used request instead, among the current keys and among the legacy ones.
const MAX_FILING_ATTEMPTS: usize = 4;

static FILE: LazyLock<Script> =
    LazyLock::new(|| Script::new(concat!(include_str!("run_id.lua"), include_str!("file.lua"))));
static SETTLE: LazyLock<Script> =
    LazyLock::new(|| Script::new(concat!(include_str!("run_id.lua"), include_str!("settle.lua"))));

pub(super) struct RedisStore {
    redis: Redis,
    environment: Environment,
    current: Keys,
    /// Release 0.1.0 kept the requests of both environments here. No new request is added.
    legacy: Keys,
    used_ids: Revocations,
}

/// The names of one set of requests and its indexes.
struct Keys {
    prefix: String,
}

impl RedisStore {
    pub(super) fn new(
        redis: Redis,
        settings: &Approvals,
        environment: Environment,
        state_dir: &Path,
    ) -> Self {
        let retention = settings.ttl_seconds.duration() + RETENTION_MARGIN;
        Self {
            current: Keys { prefix: redis.key("approval:v2:") },
            legacy: Keys { prefix: redis.get_base_key("approval:") },
            used_ids: Revocations::new(&redis, "approvals", state_dir, Some(retention)),
            redis,
            environment,
        }
    }

    pub(super) async fn file(
        &self,
        request: &Request,
        legacy_binding: Option<&str>,
        limits: &Approvals,
    ) -> Result<Filing, Unavailable> {
        let mut script = self.current.prepare_script(&FILE, request);
        script.key(legacy_binding.map(|binding| self.legacy.get_call_key(binding)));
        script.arg(encode_contents(request));
        script.arg((limits.max_pending, limits.max_pending_per_agent, FIRST_REQUEST_WEIGHT));
        script.arg(request.call.user.is_some());
        for _ in 0..MAX_FILING_ATTEMPTS {
            let known = match self.redis.run::<String>(&script).await?.as_str() {
                "filed" => return Ok(Filing::Filed),
                "full" => return Ok(Filing::Full),
                known => Request::decode(known).ok_or_else(report_unreadable)?,
            };
            if self.used_ids.get_time_ms(&known.id).await?.is_none() {
                return Ok(Filing::Known(known.into()));
            }
            self.settle(&known, None).await?;
        }
        Err(Unavailable)
    }

    pub(super) async fn get(&self, id: &str) -> Result<Option<Request>, Unavailable> {
        for keys in [&self.current, &self.legacy] {
            let binding: Option<String> = self.redis.query(Cmd::get(keys.get_id_key(id))).await?;
            if let Some(binding) = binding {
                return Ok(self.read(keys, &binding).await?.filter(|request| request.id == id));
            }
        }
        Ok(None)
    }

    pub(super) async fn list_pending(&self) -> Result<Vec<Request>, Unavailable> {
        let mut pending = Vec::new();
        for keys in [&self.current, &self.legacy] {
            let range = Cmd::zrange(keys.get_pending_key(), 0, -1);
            // One at a time, so that calls on the shared connection never queue behind a long reply.
            for binding in self.redis.query::<Vec<String>>(range).await? {
                let request = self.read(keys, &binding).await?;
                pending.extend(request.filter(|request| {
                    request.is_pending() && self.used_ids.get_cached_time_ms(&request.id).is_none()
                }));
            }
        }
        Ok(pending)
    }

    /// Replaces or removes `seen`, unless it has changed or expired meanwhile.
    pub(super) async fn settle(
        &self,
        seen: &Request,
        next: Option<&Request>,
    ) -> Result<bool, Unavailable> {
        for keys in [&self.current, &self.legacy] {
            let mut script = keys.prepare_script(&SETTLE, seen);
            script.arg(get_stage(seen)).arg(next.map(encode_contents));
            if self.redis.run(script.arg(next.map(|next| next.approver().is_ok()))).await? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub(super) async fn consume(&self, approval: &Request) -> Result<bool, Unavailable> {
        let is_consumed = self.settle(approval, None).await?;
        if is_consumed {
            // The approval is spent, so the call must run even if this reaches Redis only later.
            let _ = self.used_ids.add(&approval.id, wall_clock_ms()).await;
        }
        Ok(is_consumed)
    }

    async fn read(&self, keys: &Keys, binding: &str) -> Result<Option<Request>, Unavailable> {
        let command = Cmd::hget(keys.get_call_key(binding), "record");
        let record: Option<String> = self.redis.query(command).await?;
        let request = record.as_deref().and_then(Request::decode);
        Ok(request.filter(|request| request.call.environment == self.environment))
    }
}

impl Keys {
    fn get_call_key(&self, binding: &str) -> String {
        format!("{}call:{binding}", self.prefix)
    }

    fn get_id_key(&self, id: &str) -> String {
        format!("{}id:{id}", self.prefix)
    }

    fn get_pending_key(&self) -> String {
        format!("{}pending", self.prefix)
    }

    /// Adds the keys and the first argument that both scripts take.
    fn prepare_script(
        &self,
        script: &'static Script,
        request: &Request,
    ) -> ScriptInvocation<'static> {
        let Call { binding, agent, user, .. } = &request.call;
        let (pending, user) = (self.get_pending_key(), user.as_deref().unwrap_or_default());
        let mut script = script.key(self.get_call_key(binding));
        script.key(self.get_id_key(&request.id)).key(&pending).key(format!("{pending}:{agent}"));
        script.key(format!("{pending}-caller:{}", digest::of_parts([agent, user])));
        script.key(format!("{pending}-user:{user}")).arg(binding);
        script
    }
}

/// The time to live is relative, so that expiry is judged by Redis's clock alone.
fn encode_contents(request: &Request) -> (String, String, u64) {
    let ttl_ms = request.expires_at_ms.saturating_sub(wall_clock_ms()).max(1);
    (get_stage(request), request.encode(), ttl_ms)
}

/// Differs between any two states that one call's record can be in.
fn get_stage(request: &Request) -> String {
    format!("{} {}", request.id, if request.is_pending() { "pending" } else { "decided" })
}

fn report_unreadable() -> Unavailable {
    tracing::warn!("an approval in Redis has a form that this release cannot read");
    Unavailable
}
