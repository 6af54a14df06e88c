//! How a profile's servers are reached: with credentials from this machine, or through a gateway.

use std::collections::BTreeMap;
use std::time::Duration;

use secrecy::{ExposeSecret, SecretString};
use toolshed_config::document::{Endpoint, RawJson};
use toolshed_dispatcher::net::Fault;
use toolshed_dispatcher::setup::SetupError;
use toolshed_dispatcher::upstream::{Credential, Upstream};
use toolshed_mcp::json::Json;
use toolshed_policy::narrowing::{NARROWING_HEADER, Narrowing, Obstacle, ToolLists};
use toolshed_registry::model::{Auth, CredentialSource, Provenance, Provider};

use crate::profile::{Mask, Profile, Server};

const LIST_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Access {
    /// By the binding's name. With a `remote`, there are none.
    pub secrets: BTreeMap<String, SecretString>,
    pub remote: Option<Remote>,
}

/// A deployed Toolshed, and the user's token for it.
pub struct Remote {
    pub url: Endpoint,
    pub token: SecretString,
}

#[derive(Debug, thiserror::Error)]
pub enum ListError {
    #[error(transparent)]
    Refused(#[from] Obstacle),
    #[error(transparent)]
    Setup(#[from] SetupError),
    #[error(transparent)]
    Failed(#[from] Fault),
}

impl Access {
    /// Every tool that a server offers, whatever the profile's lists say of it.
    pub async fn list(
        &self,
        profile: &Profile,
        server: &Server,
    ) -> Result<Vec<RawJson>, ListError> {
        profile.admit(server, "POST")?;
        if let Some(remote) = &self.remote {
            let mut narrowing = profile.narrowing(server);
            narrowing.tools = ToolLists::allowing_all();
            return remote.list(Some(&narrowing)).await;
        }
        let upstream = Upstream::of_profile(profile.provider(server).into())?;
        self.list_with(&upstream, &self.credential(server)?).await
    }

    pub(super) async fn list_with(
        &self,
        upstream: &Upstream,
        credential: &Credential,
    ) -> Result<Vec<RawJson>, ListError> {
        let mask = self.mask()?;
        let masked = |tool: &RawJson| {
            let text = String::from_utf8(mask.apply(tool.as_bytes())).ok()?;
            let tool = Json::parse(&text).ok()?;
            (!tool.any_text(&|text| mask.hides_any_of(text.as_bytes())))
                .then(|| RawJson::from(&tool))
        };
        Ok(list_in_time(upstream, credential).await?.iter().filter_map(masked).collect())
    }

    pub(super) fn credential(&self, server: &Server) -> Result<Credential, SetupError> {
        let Some(binding) = &server.binding else { return Ok(Credential::default()) };
        let secret = self.secrets.get(binding);
        let secret = secret.ok_or_else(|| SetupError::unusable(binding, "it has not been read"))?;
        Credential::new(&server.auth, secret.expose_secret(), binding)
    }

    /// Hides all that the agent must not see.
    pub(super) fn mask(&self) -> Result<Mask, SetupError> {
        let secrets = self.secrets.values().chain(self.remote.iter().map(|remote| &remote.token));
        Mask::new(secrets.map(ExposeSecret::expose_secret))
            .map_err(|error| SetupError::unusable("a credential", error))
    }
}

impl Remote {
    pub const GRANTS_NOTHING: &str =
        "the gateway grants you no tool at this URL with this kind of credential";

    pub async fn list(&self, narrowing: Option<&Narrowing>) -> Result<Vec<RawJson>, ListError> {
        let provenance = Provenance { binding: None, methods: vec!["POST"] };
        let mut provider = Provider::of_profile("gateway", self.url.clone(), provenance);
        provider
            .headers
            .extend(NARROWING_HEADER.parse().ok().zip(narrowing.map(Narrowing::encode)));
        let bearer = Auth::new(CredentialSource::Personal, None, None);
        let credential = Credential::new(&bearer, self.token.expose_secret(), "the token")?;
        Ok(list_in_time(&Upstream::of_profile(provider.into())?, &credential).await?)
    }
}

async fn list_in_time(upstream: &Upstream, credential: &Credential) -> Result<Vec<RawJson>, Fault> {
    toolshed_dispatcher::net::within(LIST_TIMEOUT, upstream.list_tools(credential)).await
}
