//! The commands' side of the admin API.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use hyper::{Request, StatusCode, header};
use secrecy::{ExposeSecret, SecretString};
use toolshed_config::document::Endpoint;
use toolshed_config::settings::ClientTls;
use toolshed_config::settings::egress::Route;
use toolshed_dispatcher::admin::Note;
use toolshed_dispatcher::net::{self, HttpClient};
use toolshed_dispatcher::setup;
use toolshed_mcp::json::Json;
use toolshed_mcp::text::visible;

use crate::config_flag::ConfigFile;
use crate::outcome::Answer;
use crate::runtime::block_on;
use crate::terminal::say;

const TOKEN_ENV: &str = "TOOLSHED_ADMIN_TOKEN";
const PATIENCE: Duration = Duration::from_secs(30);
const MAX_REPLY_BYTES: usize = 256 << 20;

#[derive(clap::Args)]
pub(crate) struct Target {
    #[command(flatten)]
    config: ConfigFile,
    /// The URL of the admin listener, to use instead of the settings file. It requires
    /// TOOLSHED_ADMIN_TOKEN
    #[arg(long, env = "TOOLSHED_ADMIN_URL")]
    url: Option<Endpoint>,
}

pub(crate) struct Gateway {
    /// It ends with a slash.
    pub(crate) url: String,
    token: SecretString,
}

pub(crate) enum Reply {
    Done(String),
    Missing(String),
    Refused(String),
}

impl Target {
    /// Every gateway that runs from the settings file. There is at least one.
    pub(crate) fn gateways(&self) -> anyhow::Result<Vec<Gateway>> {
        let gateway = |url: String, noted: Option<String>| {
            let token = setup::secret(TOKEN_ENV).ok().or(noted.map(SecretString::from));
            Ok(Gateway { url, token: token.context(format!("put your token in {TOKEN_ENV}"))? })
        };
        if let Some(url) = &self.url {
            ensure!(url.is_secure(), "--url needs https, except on loopback");
            return Ok(vec![gateway(format!("{}/", url.as_str().trim_end_matches('/')), None)?]);
        }
        let (path, settings) = (&self.config.path, setup::load_settings(&self.config.path)?);
        let mut notes = Note::find(&settings.state_dir, path);
        if notes.is_empty() {
            let fixed = settings.admin.listen.filter(|address| address.port() != 0);
            let address = fixed.with_context(|| {
                let (path, state) = (path.display(), settings.state_dir.display());
                format!("no gateway for {path} is noted in {state}; start one, or give --url")
            })?;
            notes.push(Note { address, operator_token: None });
        }
        notes
            .into_iter()
            .map(|note| gateway(local_url(note.address), note.operator_token))
            .collect()
    }

    pub(crate) fn gateway(&self) -> anyhow::Result<Gateway> {
        self.gateways()?.pop().context("no gateway is running")
    }
}

impl Gateway {
    pub(crate) fn ask(&self, method: &str, path: &str, body: String) -> anyhow::Result<Reply> {
        let bearer = format!("Bearer {}", self.token.expose_secret());
        let request = Request::builder()
            .method(method)
            .uri(format!("{}api/{path}", self.url))
            .header(header::AUTHORIZATION, net::secret_header(TOKEN_ENV, &bearer)?);
        let (status, body) = block_on(1, async {
            let client = HttpClient::new(Route::DIRECT, &ClientTls::default(), PATIENCE)?;
            let exchange = async {
                let response = client.send(request, body).await?;
                Ok((response.status(), net::read(response, MAX_REPLY_BYTES).await?))
            };
            net::within(PATIENCE, exchange).await.context(format!("the gateway at {}", self.url))
        })?;
        let body = String::from_utf8(body.into())?;
        let cause = || field(&body, "error").unwrap_or_else(|_| format!("HTTP {status}"));
        Ok(match status {
            StatusCode::OK => Reply::Done(body),
            StatusCode::NOT_FOUND => Reply::Missing(cause()),
            StatusCode::FORBIDDEN | StatusCode::CONFLICT | StatusCode::BAD_REQUEST => {
                Reply::Refused(cause())
            }
            _ => bail!("the gateway at {}: {}", self.url, cause()),
        })
    }
}

impl Reply {
    /// Prints what `describe` makes of a success, or else the gateway's reason.
    pub(crate) fn report(
        self,
        describe: impl FnOnce(&str) -> anyhow::Result<String>,
    ) -> anyhow::Result<Answer> {
        match self {
            Self::Done(body) => Ok(say(describe(&body)?).map(|()| Answer::Yes)?),
            Self::Missing(cause) | Self::Refused(cause) => Ok(refused(&cause)),
        }
    }
}

pub(crate) fn refused(cause: &str) -> Answer {
    eprintln!("{}", visible(cause));
    Answer::No
}

pub(crate) fn field(object: &str, key: &str) -> anyhow::Result<String> {
    let object = Json::parse(object)?;
    Ok(object.get(key).and_then(Json::as_str).context("the reply is not a gateway's")?.to_owned())
}

fn local_url(mut address: SocketAddr) -> String {
    match address.ip() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => address.set_ip(Ipv4Addr::LOCALHOST.into()),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => address.set_ip(Ipv6Addr::LOCALHOST.into()),
        _ => {}
    }
    format!("http://{address}/")
}
