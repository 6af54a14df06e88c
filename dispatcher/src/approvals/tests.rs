//! One contract for both stores. With Redis, the two sides of each test are separate replicas.

use futures_util::future::join_all;
use tempfile::TempDir;
use toolshed_config::document::Source;
use toolshed_config::settings::Environment;
use toolshed_policy::risk::Risk;

use super::*;
use crate::approvals::request::{Decision, Undecidable};
use crate::store::redis::testing::{Server, until};

fn create_settings(state_dir: &TempDir, ttl: u32) -> Settings {
    let text = format!(
        "environment = 'development'\nregistry = 'r.json'\nidentity.mode = 'local'\n\
         approvals = {{ ttl_seconds = {ttl}, max_pending_per_agent = 2, max_pending = 20 }}"
    );
    Settings::load(&Source { path: state_dir.path().join("t.toml"), bytes: text.into() }).unwrap()
}

async fn on_both_stores(ttl: u32, contract: impl AsyncFn(&Approvals, &Approvals)) {
    let state_dir = TempDir::new().unwrap();
    let settings = create_settings(&state_dir, ttl);
    let memory = Approvals::new(&settings, None).unwrap();
    contract(&memory, &memory).await;
    let server = Server::start().await;
    let replica = async || Approvals::new(&settings, Some(server.connect().await)).unwrap();
    contract(&replica().await, &replica().await).await;
}

async fn ask(approvals: &Approvals, agent: &str, number: u32) -> Result<Request, Reason> {
    ask_for_user(approvals, agent, None, number).await
}

async fn ask_for_user(
    approvals: &Approvals,
    agent: &str,
    user: Option<&str>,
    number: u32,
) -> Result<Request, Reason> {
    let call = Call {
        binding: format!("{agent} {user:?} {number}"),
        agent: agent.into(),
        user: user.map(String::from),
        tool: "restart".into(),
        risk: Risk::Destructive,
        environment: Environment::Development,
        arguments_digest: String::new(),
    };
    let arguments = Json::parse(r#"{"b":1.10,"a":"é"}"#).unwrap();
    approvals.request_for(call, None, &arguments, "event").await.map_err(|refusal| refusal.reason)
}

async fn approve(approvals: &Approvals, request: &Request) -> Result<Request, Undecidable> {
    let pending = approvals.get(&request.id).await.unwrap().ok_or(Undecidable::Unknown)?;
    let ttl = approvals.settings.ttl_seconds.duration();
    // Identical decisions would count as one that is retried.
    let approver = random::hex::<4>();
    let decided = pending.decided(Decision::Approve, &approver, wall_clock_ms(), ttl)?;
    let is_saved = approvals.save_decision(&pending, &decided).await.unwrap();
    is_saved.then_some(decided).ok_or(Undecidable::AlreadyDecided)
}

#[tokio::test]
async fn a_repeated_call_finds_its_request() {
    on_both_stores(600, async |one, other| {
        let asked = join_all([one, other, one, other].map(|side| ask(side, "a", 1))).await;
        let [request] = &other.pending().await.unwrap()[..] else { panic!("not one request") };
        assert!(asked.iter().all(|found| found.as_ref() == Ok(request)));
        assert_eq!(request.arguments(), Some(r#"{"b":1.10,"a":"é"}"#));
    })
    .await;
}

#[tokio::test]
async fn one_decision_wins_and_one_call_uses_it() {
    on_both_stores(600, async |one, other| {
        let (request, sides) = (ask(one, "a", 1).await.unwrap(), [one, other, one, other]);
        let decisions = join_all(sides.map(|side| approve(side, &request))).await;
        assert_eq!(decisions.iter().flatten().count(), 1);
        assert_eq!(one.pending().await.unwrap(), []);
        assert_eq!(one.take(&request).await, Ok(false));

        let approved = ask(other, "a", 1).await.unwrap();
        assert_eq!(decisions.iter().flatten().next(), Some(&approved));
        let uses = join_all(sides.map(|side| side.take(&approved))).await;
        assert_eq!(uses.iter().filter(|taken| **taken == Ok(true)).count(), 1);

        let again = ask(one, "a", 1).await.unwrap();
        assert!(again.is_pending() && again.id != request.id);
        assert_eq!(approve(one, &request).await, Err(Undecidable::Unknown));
        approve(one, &again).await.unwrap();
        assert_eq!(one.take(&approved).await, Ok(false));
    })
    .await;
}

#[tokio::test]
async fn pending_requests_are_bounded_for_each_caller_and_in_all() {
    on_both_stores(600, async |one, other| {
        let first = ask(one, "a", 1).await.unwrap();
        ask(other, "a", 2).await.unwrap();
        assert_eq!(ask(one, "a", 3).await, Err(Reason::ApprovalUnavailable));
        assert_eq!(ask(one, "a", 1).await.as_ref(), Ok(&first));
        ask_for_user(one, "a", Some("u"), 1).await.unwrap();
        for agent in 3..20 {
            ask(one, &agent.to_string(), 1).await.unwrap();
        }
        assert_eq!(ask(one, "c", 1).await, Err(Reason::ApprovalUnavailable));
        approve(other, &first).await.unwrap();
        ask(one, "c", 1).await.unwrap();
    })
    .await;
}

#[tokio::test]
async fn one_agent_or_user_cannot_take_all_capacity() {
    for has_many_users in [true, false] {
        on_both_stores(600, async |one, other| {
            for (index, number) in (0..30).flat_map(|index| [(index, 1), (index, 2)]) {
                let name = index.to_string();
                let (agent, user) = if has_many_users { ("a", &*name) } else { (&*name, "u") };
                let _ = ask_for_user(one, agent, Some(user), number).await;
            }
            assert_eq!(one.pending().await.unwrap().len(), 16);
            for number in [1, 2] {
                ask_for_user(other, "b", Some("v"), number).await.unwrap();
            }
        })
        .await;
    }
}

#[tokio::test]
async fn requests_and_approvals_expire() {
    on_both_stores(2, async |one, other| {
        let approved = approve(other, &ask(one, "a", 1).await.unwrap()).await.unwrap();
        let waiting = ask(one, "a", 2).await.unwrap();
        ask(one, "a", 3).await.unwrap();
        until(async || other.pending().await.unwrap().is_empty()).await;
        until(async || approve(one, &approved).await == Err(Undecidable::Unknown)).await;
        assert_eq!(approve(other, &waiting).await, Err(Undecidable::Unknown));
        assert_eq!(one.take(&approved).await, Ok(false));
        assert!(ask(one, "a", 1).await.unwrap().is_pending());
    })
    .await;
}

#[tokio::test]
async fn an_outage_is_no_verdict() {
    let mut server = Server::start().await;
    let state_dir = TempDir::new().unwrap();
    let settings = create_settings(&state_dir, 600);
    let approvals = Approvals::new(&settings, Some(server.connect().await)).unwrap();
    let approved = approve(&approvals, &ask(&approvals, "a", 1).await.unwrap()).await.unwrap();
    server.stop();
    assert_eq!(ask(&approvals, "a", 1).await, Err(Reason::ApprovalUnavailable));
    assert_eq!(approvals.take(&approved).await.unwrap_err().reason, Reason::ApprovalUnavailable);
}
