//! Which deployed Toolshed `--remote` uses, and as whom.

use std::path::PathBuf;

use anyhow::{Context, anyhow, ensure};
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};
use toolshed_agent_proxy::proxy::Remote;
use toolshed_config::document::Endpoint;
use toolshed_dispatcher::setup;
use toolshed_dispatcher::store::state_dir;

pub(crate) const URL_ENV: &str = "TOOLSHED_URL";
const TOKEN_ENV: &str = "TOOLSHED_TOKEN";

/// The environment wins, but a stored token goes only to the gateway that it was stored for.
pub(crate) fn current() -> anyhow::Result<Remote> {
    let missing = || format!("run `toolshed login`, or set {URL_ENV} and {TOKEN_ENV}");
    let stored = stored();
    let url = match std::env::var(URL_ENV).ok().filter(|url| !url.is_empty()) {
        Some(url) => gateway_url(&url).context(URL_ENV)?,
        None => stored.as_ref().with_context(missing)?.url.clone(),
    };
    let stored_token = stored.filter(|stored| stored.url == url).map(|stored| stored.token);
    Ok(Remote { url, token: setup::secret(TOKEN_ENV).ok().or(stored_token).with_context(missing)? })
}

/// Every token that the user has at hand.
pub(crate) fn tokens() -> impl Iterator<Item = SecretString> {
    setup::secret(TOKEN_ENV).into_iter().chain(stored().map(|stored| stored.token))
}

pub(crate) fn gateway_url(text: &str) -> anyhow::Result<Endpoint> {
    let parse = |text: &str| text.parse::<Endpoint>().map_err(|error| anyhow!(error));
    let url = parse(text)?;
    ensure!(url.is_secure(), "a token needs https, except on loopback");
    if url.path() == "/" { parse(url.join("/mcp")?.as_str()) } else { Ok(url) }
}

pub(crate) fn store(Remote { url, token }: &Remote) -> anyhow::Result<()> {
    let login = json!({ "url": url.as_str(), "token": token.expose_secret() });
    Ok(state_dir::replace(&file()?, login.to_string().as_bytes())?)
}

pub(crate) fn forget() -> anyhow::Result<()> {
    Ok(state_dir::remove(&file()?).map(drop)?)
}

fn file() -> anyhow::Result<PathBuf> {
    Ok(super::config_folder()?.join("login.json"))
}

fn stored() -> Option<Remote> {
    let login: Value = serde_json::from_slice(&std::fs::read(file().ok()?).ok()?).ok()?;
    let text = |key| login.get(key)?.as_str();
    Some(Remote { url: gateway_url(text("url")?).ok()?, token: text("token")?.into() })
}
