//! Spending a call's budgets, in this process's memory or in the Redis that replicas share.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use parking_lot::Mutex;
use redis::Script;
use toolshed_policy::refusal::Refusal;

use crate::limits::budget::{Budget, Ledger, Unspent, Usage};
use crate::store::redis::{Redis, Unavailable};

static SPEND: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("spend.lua")));
static REFUND: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("refund.lua")));

/// Clones share their counters.
#[derive(Clone)]
pub(crate) enum Store {
    Memory(Arc<Mutex<Ledger>>),
    Shared(Redis),
}

impl Store {
    pub(crate) fn new(redis: Option<Redis>) -> Self {
        redis.map_or_else(|| Self::Memory(Arc::default()), Self::Shared)
    }

    /// Counts `usage` in every budget, or in none.
    pub(crate) async fn spend(&self, budgets: &[Budget], usage: Usage) -> Result<(), Refusal> {
        let spent = match self {
            _ if budgets.is_empty() => Ok(()),
            Self::Memory(ledger) => ledger.lock().spend(budgets, usage, crate::clock::uptime()),
            Self::Shared(redis) => spend_shared(redis, budgets, usage).await,
        };
        spent.map_err(Refusal::from)
    }

    /// Takes back a call that was counted `elapsed` ago. If Redis fails, the call stays counted.
    pub(crate) async fn refund(&self, budgets: &[Budget], elapsed: Duration) {
        match self {
            Self::Memory(ledger) => ledger.lock().refund(budgets, elapsed, crate::clock::uptime()),
            Self::Shared(redis) => {
                let mut script = REFUND.arg(elapsed.as_millis() as u64);
                for budget in budgets {
                    script.key(get_redis_key(redis, &budget.key)).arg(get_period_ms(budget));
                }
                let _: Result<u8, _> = redis.run(&script).await;
            }
        }
    }
}

async fn spend_shared(redis: &Redis, budgets: &[Budget], usage: Usage) -> Result<(), Unspent> {
    let mut script = SPEND.arg(<&str>::from(usage));
    for budget in budgets {
        let refusal_key = budget.refusal_key.as_ref().unwrap_or(&budget.key);
        script.key(get_redis_key(redis, &budget.key)).key(get_redis_key(redis, refusal_key));
        script.arg(budget.rate.calls.get()).arg(get_period_ms(budget));
    }
    match redis.run(&script).await {
        Ok(0) => Ok(()),
        Ok(wait_ms) => Err(Unspent::Exhausted(Duration::from_millis(wait_ms))),
        Err(Unavailable) => Err(Unspent::Unavailable),
    }
}

fn get_redis_key(redis: &Redis, key: &str) -> String {
    redis.key(&["quota:", key].concat())
}

fn get_period_ms(budget: &Budget) -> u64 {
    budget.rate.per_seconds.duration().as_millis() as u64
}

#[cfg(test)]
mod tests;
