use std::future::pending;

use super::*;
use crate::store::redis::testing::{Server, until};

const SLOT_WAIT: Duration = Duration::from_millis(50);

fn build_caller(agent: &str) -> CallerId {
    CallerId::new(&toolshed_policy::caller::Caller { agent: agent.into(), ..Default::default() })
}

fn build_slots(limit: u32) -> Arc<Slots> {
    SlotTable::default().set_limit("name", limit)
}

/// One replica's view of a tool and its provider, each with one slot.
struct Replica {
    tool: Arc<Slots>,
    bulkhead: Arc<Slots>,
    redis: Option<Redis>,
}

impl Replica {
    fn new(redis: Option<Redis>) -> Arc<Self> {
        let one = || build_slots(1);
        Arc::new(Self { tool: one(), bulkhead: one(), redis })
    }

    async fn take(&self) -> Result<Held<'_>, Reason> {
        let lease = self.redis.as_ref().map(|redis| Lease::new(redis, "p", build_caller("a"), 1));
        let held =
            hold(Some(&self.tool), &self.bulkhead, lease, build_caller("a"), SLOT_WAIT).await;
        held.map_err(|refusal| refusal.reason)
    }
}

#[derive(Clone, Copy, Debug)]
enum Ending {
    Timeout,
    Cancellation,
    Panic,
}

#[tokio::test]
async fn slots_come_back_however_a_call_ends() {
    let server = Server::start().await;
    let [first, second] = [server.connect().await, server.connect().await].map(Some);
    let (first, second) = (Replica::new(first), Replica::new(second));
    for ending in [Ending::Timeout, Ending::Cancellation, Ending::Panic] {
        let (replica, (end, ended)) = (first.clone(), tokio::sync::oneshot::channel());
        let call = tokio::spawn(async move {
            let _held = replica.take().await.unwrap();
            ended.await.unwrap();
            assert!(!matches!(ending, Ending::Panic), "a bug in the call");
            tokio::time::timeout(Duration::ZERO, pending::<()>()).await.unwrap_err();
        });
        until(async || server.ask("ZCARD {toolshed}:slots:p") == Ok(1)).await;
        assert_eq!(first.take().await.err(), Some(Reason::Busy));
        assert_eq!(second.take().await.err(), Some(Reason::Busy));

        // Far beyond the lease's term, so only a release can free the slot.
        let id: Vec<String> = server.ask("ZRANGE {toolshed}:slots:p 0 0").unwrap();
        server.ask::<()>(&format!("ZADD {{toolshed}}:slots:p +inf {}", id[0])).unwrap();
        server.ask::<()>("PERSIST {toolshed}:slots:p").unwrap();
        match ending {
            Ending::Cancellation => call.abort(),
            Ending::Timeout | Ending::Panic => end.send(()).unwrap(),
        }
        assert_eq!(call.await.is_ok(), matches!(ending, Ending::Timeout));
        until(async || first.take().await.is_ok()).await;
        until(async || server.ask("EXISTS {toolshed}:slots:p") == Ok(0)).await;
    }
}

#[tokio::test]
async fn a_lease_is_put_back_in_a_redis_that_forgot_it() {
    let mut server = Server::start().await;
    let replica = Replica::new(Some(server.connect().await));
    let _held = replica.take().await.unwrap();
    server.restart();
    until(async || server.ask("ZCARD {toolshed}:slots:p") == Ok(1)).await;
}

#[tokio::test]
async fn a_shared_slot_is_refused_while_redis_is_down() {
    let mut server = Server::start().await;
    let replica = Replica::new(Some(server.connect().await));
    server.stop();
    assert_eq!(replica.take().await.err(), Some(Reason::QuotaUnavailable));
    assert_eq!(replica.bulkhead.usage(), (0, 1));
}

#[tokio::test]
async fn calls_in_flight_count_against_a_limit_that_was_removed_and_lowered() {
    let mut table = SlotTable::default();
    let before = table.set_limit("name", 2);
    async fn take(slots: &Slots) -> Result<Held<'_>, Refusal> {
        hold(None, slots, None, build_caller("a"), SLOT_WAIT).await
    }
    let (first, second) = (take(&before).await.unwrap(), take(&before).await.unwrap());
    let after = table.carry_over().carry_over().set_limit("name", 1);
    drop(first);
    assert!(take(&after).await.is_err());
    drop(second);
    let _only = take(&after).await.unwrap();
    assert!(take(&after).await.is_err());
}

#[test]
fn a_light_caller_gets_the_next_slot_and_keeps_it_reserved() {
    let (heavy, light, start) = (build_caller("heavy"), build_caller("light"), Duration::ZERO);
    let mut queue = FairQueue::new(4);
    let mut queued: Vec<_> = (0..40).filter_map(|_| queue.acquire(heavy, start).err()).collect();
    assert!(queued.len() == 36 && !queued.iter().any(|ticket| ticket.is_below_share));

    let mut ticket = queue.acquire(light, start).unwrap_err();
    assert!(ticket.is_below_share);
    queue.release(heavy, start);
    assert!(ticket.granted.try_recv().is_ok());
    queue.release(light, start);
    assert!(queued[0].granted.try_recv().is_err(), "the slot stays reserved");
    assert!(queue.acquire(light, start).unwrap_err().granted.try_recv().is_ok());

    queue.release(light, queue::RESERVATION_TIME);
    assert!(queued[0].granted.try_recv().is_ok());
}

#[test]
fn one_caller_cannot_fill_a_large_limit() {
    let mut queue = FairQueue::new(8192);
    while queue.acquire(build_caller("heavy"), Duration::ZERO).is_ok() {}
    assert_eq!(queue.in_use, 8192 - 128);
}

#[test]
fn a_slot_granted_to_a_cancelled_call_comes_back() {
    let (caller, mut queue) = (build_caller("a"), FairQueue::new(1));
    assert!(queue.acquire(caller, Duration::ZERO).is_ok());
    let mut ticket = queue.acquire(caller, Duration::ZERO).unwrap_err();
    queue.release(caller, Duration::ZERO);
    queue.cancel(caller, &mut ticket, Duration::ZERO);
    assert_eq!(queue.in_use, 0);
}

#[tokio::test]
async fn a_caller_on_another_replica_gets_the_next_shared_slot() {
    let server = Server::start().await;
    let redis = server.connect().await;
    for limit in [1, 4] {
        let take = |agent: &str| {
            let lease = Lease::new(&redis, &format!("p{limit}"), build_caller(agent), limit);
            lease.take(Wait { start: Instant::now(), timeout: Duration::from_millis(250) })
        };
        let mut held = futures_util::future::try_join_all((0..limit).map(|_| take("heavy"))).await;
        let waiting = tokio::spawn(take("light"));
        until(async || server.ask(&format!("EXISTS {{toolshed}}:slots:p{limit}:next")) == Ok(1))
            .await;
        held.as_mut().unwrap().pop();
        let retaken = take("heavy").await;
        assert!(waiting.await.unwrap().is_ok() && retaken.is_err(), "limit {limit}");
    }
}
