//! One contract, which every session store must keep.

use tempfile::TempDir;

use super::*;
use crate::store::redis::testing::Server;

const HOUR: Duration = Duration::from_secs(3600);
const KEEP_ONE: EvictionPolicy =
    EvictionPolicy { idle_timeout: HOUR, max_sessions: 1, min_idle: Duration::ZERO };

#[tokio::test]
async fn memory_keeps_the_contract() {
    check_contract(&SessionStore::in_process(None)).await;
}

#[tokio::test]
async fn redis_keeps_the_contract_and_every_key_expires() {
    let server = Server::start().await;
    check_contract(&SessionStore::in_redis(&server.connect().await, "pool")).await;
    let keys: Vec<String> = server.ask("KEYS *").unwrap();
    assert!(!keys.is_empty());
    for key in keys {
        assert!(matches!(server.ask::<i64>(&format!("PTTL {key}")), Ok(1..)), "{key}");
    }
}

#[tokio::test]
async fn a_directory_keeps_the_contract_and_survives_a_restart() {
    let directory = TempDir::new().unwrap();
    let open_store = || SessionStore::in_process(Some(directory.path().join("pool")));
    let store = open_store();
    check_contract(&store).await;
    store.compare_and_swap(build_row("c", "long record"), None).await.unwrap();
    store.compare_and_swap(build_row("c", "short"), Some("long record".into())).await.unwrap();

    let restarted = open_store();
    assert_eq!(restarted.list_recent(9).await.unwrap(), [build_row("c", "short")]);
    assert_eq!(restarted.get("a").await.unwrap().as_deref(), Some(ENDED));
}

async fn check_contract(store: &SessionStore) {
    let swap = async |key, record, expected: Option<&str>| {
        store.compare_and_swap(build_row(key, record), expected.map(str::to_owned)).await.unwrap()
    };
    assert_eq!(store.get("a").await.unwrap(), None);
    assert_eq!(swap("a", "first", None).await, None);
    assert_eq!(swap("a", "rival", None).await.as_deref(), Some("first"));
    assert_eq!(swap("a", "second", Some("first")).await, None);

    let stale = store.touch(vec![build_row("a", "first"), build_row("b", "restored")]).await;
    assert_eq!(stale.unwrap(), [build_row("a", "first")]);
    tokio::time::sleep(Duration::from_millis(5)).await;
    assert_eq!(store.touch(vec![build_row("a", "second")]).await.unwrap(), []);
    assert_eq!(store.list_recent(1).await.unwrap(), [build_row("a", "second")]);

    let protected = store.evict(EvictionPolicy { min_idle: HOUR, ..KEEP_ONE }).await.unwrap();
    assert_eq!((protected.evicted, protected.open_count), (vec![], 2));
    assert_eq!(store.evict(KEEP_ONE).await.unwrap().evicted, [build_row("b", "restored")]);
    assert_eq!(store.get("b").await.unwrap().as_deref(), Some(ENDED));
    assert_eq!(store.touch(vec![build_row("b", "restored")]).await.unwrap().len(), 1);

    tokio::time::sleep(Duration::from_millis(5)).await;
    let idle = store.evict(EvictionPolicy { idle_timeout: Duration::ZERO, ..KEEP_ONE }).await;
    assert_eq!(idle.unwrap().evicted, [build_row("a", "second")]);
    assert_eq!(store.get("b").await.unwrap(), None, "evicted sessions are bounded too");
}

fn build_row(key: &str, record: &str) -> Row {
    (key.to_owned(), record.to_owned())
}
