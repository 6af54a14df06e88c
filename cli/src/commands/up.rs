use std::net::SocketAddr;
use std::path::Path;

use anyhow::Context;
use tokio::sync::oneshot;
use toolshed_config::settings::{LinkAddress, Settings};
use toolshed_dispatcher::net::listener::Listener;
use toolshed_dispatcher::store::state_dir;
use toolshed_dispatcher::{admin, setup};
use toolshed_filter::config::Config;
use toolshed_registry::model::Registry;

use crate::config_flag::ConfigFile;
use crate::envoy::{self, Envoy, RunFolder, Wiring};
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
        block_on(workers(&settings), up(&self.config.path, settings, registry))
    }
}

async fn up(config: &Path, settings: Settings, registry: Registry) -> anyhow::Result<Answer> {
    let terminated = termination()?;
    Config::from(&settings).secret_names().try_for_each(|name| setup::secret(name).map(drop))?;
    let proof = state_dir::random_secret();
    let dispatcher = start_dispatcher(&settings, registry, vec![proof.clone()]).await?;
    let _administration = admin::serve(&dispatcher, config).await?;
    let lifecycle = &dispatcher.lifecycle;
    // Envoy would take seconds to say the same.
    std::net::TcpListener::bind(settings.listen)
        .with_context(|| format!("cannot listen on {}", settings.listen))?;

    let folder = RunFolder::new()?;
    let listener = Listener::bind(&LinkAddress::Unix(folder.dispatcher_socket())).await?;
    lifecycle.set_link_address(listener.address());
    let (module, admin_socket) = (folder.module(), folder.admin_socket());
    let wiring = Wiring {
        module: &module,
        dispatcher: listener.address(),
        admin_socket: Some(&admin_socket),
    };
    let workers = workers(&settings);
    let bootstrap = envoy::bootstrap(&settings, &wiring)?;
    let mut envoy = Envoy::start(folder, &bootstrap, workers, &proof, |_| {})?;
    let admin = envoy.admin();

    let (stop, stopped) = oneshot::channel::<()>();
    let serving = tokio::spawn(
        dispatcher.clone().serve(listener, async { stopped.await.unwrap_or_default() }),
    );
    let announce = async {
        // Envoy's main thread runs a copy of the filter too.
        dispatcher.followed_by(workers + 1).await;
        let address = SocketAddr::new(settings.listen.ip(), admin.listening_port().await?);
        let scheme = if settings.tls.is_some() { "https" } else { "http" };
        lifecycle.set_ready(true).await;
        announce_ready(format!("{scheme}://{address}{}", settings.route.path));
        std::future::pending().await
    };
    let outcome = tokio::select! {
        () = terminated => Ok(Answer::Yes),
        failure = envoy.failure() => Err(failure),
        failure = announce => failure,
    };
    // Envoy goes idle first: a call that it is still judging will need the dispatcher.
    let was_serving = lifecycle.is_ready();
    lifecycle.begin_drain().await;
    if was_serving {
        lifecycle.wait_for(admin.drain()).await;
    }
    drop(stop);
    serving.await?;
    envoy.stop().await;
    outcome
}
