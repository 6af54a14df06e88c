//! A real `redis-server` on loopback, for tests. It is found on `PATH`.

use std::net::TcpListener;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use redis::{FromRedisValue, RedisResult, Script};
use tempfile::TempDir;
use toolshed_config::settings::{Environment, Quotas};

use super::Redis;

pub(crate) struct Server {
    port: u16,
    flags: Vec<String>,
    folder: TempDir,
    process: Child,
}

impl Server {
    pub(crate) async fn start() -> Self {
        Self::start_with(&[]).await
    }

    /// Two nodes of one Cluster. The first has no slots, so it redirects every key to the second.
    pub(crate) async fn start_cluster() -> [Self; 2] {
        let buses = [free_port().to_string(), free_port().to_string()];
        let flags = |bus| ["--cluster-enabled", "yes", "--cluster-port", bus];
        let nodes =
            [Self::start_with(&flags(&buses[0])).await, Self::start_with(&flags(&buses[1])).await];
        nodes[1].ask::<()>("CLUSTER ADDSLOTSRANGE 0 16383").unwrap();
        let meet = format!("CLUSTER MEET 127.0.0.1 {} {}", nodes[1].port, buses[1]);
        nodes[0].ask::<()>(&meet).unwrap();
        for node in &nodes {
            until(async || node.ask::<String>("CLUSTER INFO").unwrap().contains("state:ok")).await;
        }
        nodes
    }

    async fn start_with(flags: &[&str]) -> Self {
        let (port, folder) = (free_port(), TempDir::new().unwrap());
        let flags: Vec<String> = flags.iter().map(ToString::to_string).collect();
        let server = Self { process: spawn(port, &folder, &flags), port, flags, folder };
        until(async || server.ask::<()>("PING").is_ok()).await;
        server
    }

    /// A connection of its own, as another replica would have. It is ready for use.
    pub(crate) async fn connect(&self) -> Redis {
        let redis = self.connect_as(&Quotas::default());
        until(async || answers(&redis).await).await;
        redis
    }

    pub(crate) fn connect_as(&self, settings: &Quotas) -> Redis {
        Redis::at(&self.url().into(), settings, Environment::Production).unwrap()
    }

    /// Sends one command, whose words are parted by spaces.
    pub(crate) fn ask<T: FromRedisValue>(&self, command: &str) -> RedisResult<T> {
        let mut connection = redis::Client::open(self.url())?.get_connection()?;
        redis::Cmd::new().arg(command.split(' ').collect::<Vec<_>>()).query(&mut connection)
    }

    pub(crate) fn stop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }

    /// Comes back on the same port, with no data.
    pub(crate) fn restart(&mut self) {
        self.stop();
        self.process = spawn(self.port, &self.folder, &self.flags);
    }

    fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stop();
    }
}

pub(crate) async fn answers(redis: &Redis) -> bool {
    redis.run::<u8>(&Script::new("return 1").prepare_invoke()).await.is_ok()
}

pub(crate) async fn until(mut holds: impl AsyncFnMut() -> bool) {
    let polling = async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(30), polling).await.expect("it never came to hold");
}

fn spawn(port: u16, folder: &TempDir, flags: &[String]) -> Child {
    Command::new("redis-server")
        .args(["--bind", "127.0.0.1", "--port", &port.to_string(), "--save", ""])
        .args(flags)
        .current_dir(folder)
        .stdout(Stdio::null())
        .spawn()
        .expect("redis-server must be on PATH; `make test` installs it")
}

fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}
