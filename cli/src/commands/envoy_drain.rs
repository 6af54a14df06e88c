use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;

use crate::envoy::Admin;
use crate::outcome::Answer;
use crate::runtime::block_on;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The socket that was given to `envoy-config`
    #[arg(long, value_name = "FILE")]
    admin_socket: PathBuf,
    /// How long new calls may still arrive, while load balancers learn of the shutdown
    #[arg(long, value_name = "SECONDS", default_value_t = 5)]
    settle: u64,
}

impl Args {
    pub(crate) fn run(self) -> anyhow::Result<Answer> {
        let failure = format!("cannot drain Envoy through {}", self.admin_socket.display());
        let (admin, settle) = (Admin(self.admin_socket), Duration::from_secs(self.settle));
        block_on(1, admin.drain_after(settle)).context(failure)?;
        Ok(Answer::Yes)
    }
}
