use anyhow::Context;
use toolshed_dispatcher::net::listener::Listener;
use toolshed_dispatcher::{admin, setup};

use crate::config_flag::ConfigFile;
use crate::outcome::Answer;
use crate::runtime::{announce_ready, block_on, start_dispatcher, termination, workers};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    config: ConfigFile,
}

impl Args {
    pub(crate) fn run(self) -> anyhow::Result<Answer> {
        let (settings, registry) = setup::load(&self.config.path)?;
        block_on(workers(&settings), async {
            let (terminated, address) = (termination()?, &settings.dispatcher.listen);
            let dispatcher = start_dispatcher(&settings, registry, setup::filter_proofs()?).await?;
            let _administration = admin::serve(&dispatcher, &self.config.path).await?;
            let listener = Listener::bind(address)
                .await
                .with_context(|| format!("cannot listen on {address}"))?;
            dispatcher.lifecycle.set_link_address(address);
            dispatcher.lifecycle.set_ready(true).await;
            announce_ready(listener.address().to_string());
            let stop = async {
                terminated.await;
                dispatcher.lifecycle.begin_drain().await;
            };
            dispatcher.clone().serve(listener, stop).await;
            Ok(Answer::Yes)
        })
    }
}
