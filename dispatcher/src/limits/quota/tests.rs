//! One contract, which every store must keep.

use futures_util::future::join_all;
use toolshed_config::document::Seconds;
use toolshed_config::settings::{Quotas, Rate};
use toolshed_policy::refusal::Reason;

use super::*;
use crate::store::redis::testing::{Server, answers, until};

#[tokio::test]
async fn memory_keeps_the_contract() {
    contract(&Store::new(None)).await;
}

#[tokio::test]
async fn redis_keeps_the_contract() {
    let server = Server::start().await;
    contract(&Store::new(Some(server.connect().await))).await;
}

#[tokio::test]
async fn a_redis_cluster_keeps_the_contract() {
    let [without_slots, _owner] = &Server::start_cluster().await;
    contract(&Store::new(Some(without_slots.connect().await))).await;
}

#[tokio::test]
async fn keys_are_named_as_documented_and_expire() {
    let server = Server::start().await;
    let store = Store::new(Some(server.connect().await));
    store.spend(&[budget("agent:a", 5, 60)], Usage::Call).await.unwrap();
    assert_eq!(server.ask("KEYS *"), Ok(vec!["{toolshed}:quota:agent:a".to_owned()]));
    assert!(matches!(server.ask("PTTL {toolshed}:quota:agent:a"), Ok(1..=60_000)));
}

#[tokio::test]
async fn only_stores_with_one_prefix_share_counts() {
    let server = Server::start().await;
    let mut outcomes = Vec::new();
    for prefix in ["a", "b", "a"] {
        let redis = server.connect_as(&Quotas { key_prefix: prefix.into(), ..Quotas::default() });
        until(async || answers(&redis).await).await;
        outcomes
            .push(Store::new(Some(redis)).spend(&[budget("k", 1, 60)], Usage::Call).await.is_ok());
    }
    assert_eq!(outcomes, [true, true, false]);
}

async fn contract(store: &Store) {
    admits_exactly_the_limit_of_concurrent_calls(store).await;
    a_refused_call_spends_nothing(store).await;
    the_wait_is_that_of_the_slowest_budget(store).await;
    a_window_reopens_when_it_said_it_would(store).await;
    a_new_rate_applies_to_an_open_window(store).await;
    refusals_count_only_against_their_own_caller(store).await;
    a_refund_applies_only_to_the_window_that_was_charged(store).await;
}

async fn refusals_count_only_against_their_own_caller(store: &Store) {
    let list_budgets = |caller: &str| {
        let refusal_key = Some(format!("refused:{caller}"));
        [Budget { refusal_key, ..budget("client", 3, 600) }, budget("provider", 3, 600)]
    };
    let (noisy, quiet) = (list_budgets("noisy"), list_budgets("quiet"));
    for usage in [Usage::Check, Usage::Refusal, Usage::Call, Usage::Refusal] {
        store.spend(&noisy, usage).await.unwrap();
    }
    assert!((590..=600).contains(&wait_of(store, &noisy).await.as_secs()));
    for _ in 0..2 {
        store.spend(&quiet, Usage::Call).await.unwrap();
    }
    assert!(store.spend(&quiet, Usage::Check).await.is_err());
}

async fn a_refund_applies_only_to_the_window_that_was_charged(store: &Store) {
    let budgets = [budget("refunded", 1, 600)];
    store.spend(&budgets, Usage::Call).await.unwrap();
    store.refund(&budgets, Duration::from_secs(300)).await;
    wait_of(store, &budgets).await;
    for _ in 0..2 {
        store.refund(&budgets, Duration::ZERO).await;
    }
    store.spend(&budgets, Usage::Call).await.unwrap();
    wait_of(store, &budgets).await;
}

async fn admits_exactly_the_limit_of_concurrent_calls(store: &Store) {
    let budgets = [budget("many", 40, 600)];
    let outcomes = join_all((0..200).map(|_| store.spend(&budgets, Usage::Call))).await;
    let refusals: Vec<_> = outcomes.into_iter().filter_map(Result::err).collect();
    assert_eq!(refusals.len(), 160);
    assert!(refusals.iter().all(|refusal| refusal.reason == Reason::RateLimited));
}

async fn a_refused_call_spends_nothing(store: &Store) {
    let budgets = [budget("before", 2, 600), budget("tight", 1, 600), budget("after", 2, 600)];
    store.spend(&budgets, Usage::Call).await.unwrap();
    wait_of(store, &budgets).await;
    let others = [budgets[0].clone(), budgets[2].clone()];
    store.spend(&others, Usage::Call).await.unwrap();
    wait_of(store, &others).await;
}

async fn the_wait_is_that_of_the_slowest_budget(store: &Store) {
    let budgets = [budget("minute", 1, 60), budget("hour", 1, 3600), budget("day", 2, 86_400)];
    store.spend(&budgets, Usage::Call).await.unwrap();
    assert!((61..=3600).contains(&wait_of(store, &budgets).await.as_secs()));
}

async fn a_window_reopens_when_it_said_it_would(store: &Store) {
    let budgets = [budget("second", 1, 1)];
    store.spend(&budgets, Usage::Call).await.unwrap();
    tokio::time::sleep(wait_of(store, &budgets).await).await;
    store.spend(&budgets, Usage::Call).await.unwrap();
}

async fn a_new_rate_applies_to_an_open_window(store: &Store) {
    store.spend(&[budget("changed", 1, 3600)], Usage::Call).await.unwrap();
    store.spend(&[budget("changed", 2, 3600)], Usage::Call).await.unwrap();
    assert!(wait_of(store, &[budget("changed", 2, 60)]).await.as_secs() <= 60);
}

async fn wait_of(store: &Store, exhausted: &[Budget]) -> Duration {
    let refusal = store.spend(exhausted, Usage::Call).await.unwrap_err();
    assert_eq!(refusal.reason, Reason::RateLimited);
    refusal.retry_after.unwrap()
}

fn budget(key: &str, calls: u32, seconds: u32) -> Budget {
    let rate = Rate { calls: calls.try_into().unwrap(), per_seconds: Seconds::new(seconds) };
    Budget { key: key.to_owned(), refusal_key: None, rate }
}
