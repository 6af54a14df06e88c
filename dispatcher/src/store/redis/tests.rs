use redis::Script;

use super::testing::{Server, answers, until};
use super::*;

async fn count(redis: &Redis) -> Result<u32, Unavailable> {
    redis.run(&Script::new("return redis.call('INCR', KEYS[1])").key(redis.key("count"))).await
}

#[tokio::test]
async fn starts_while_redis_is_down_and_follows_it_back() {
    let mut server = Server::start().await;
    server.stop();
    let redis = server.connect_as(&Quotas::default());
    assert_eq!(count(&redis).await, Err(Unavailable));
    for _ in 0..2 {
        server.restart();
        until(async || count(&redis).await == Ok(1)).await;
    }
}

#[tokio::test]
async fn a_script_that_timed_out_is_not_sent_again() {
    let server = Server::start().await;
    let redis = server.connect().await;
    assert_eq!(count(&redis).await, Ok(1));
    server.ask::<()>("CLIENT PAUSE 60000 WRITE").unwrap();
    assert_eq!(count(&redis).await, Err(Unavailable));
    server.ask::<()>("CLIENT UNPAUSE").unwrap();
    until(async || answers(&redis).await).await;
    assert!(server.ask::<u32>("GET {toolshed}:count").unwrap() <= 2);
}

#[tokio::test]
async fn an_unusable_url_is_not_quoted() {
    for url in
        ["hunter2", "http://:hunter2@host", "redis://:hunter2@host:port", "redis://h/hunter2"]
    {
        let redis = Redis::at(&url.into(), &Quotas::default(), Environment::Production);
        let error = redis.err().unwrap().to_string();
        assert!(error.contains("redis_url_env") && !error.contains("hunter2"), "{error}");
    }
}
