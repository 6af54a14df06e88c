//! The way out of a developer's machine, as its proxy variables describe it. Only profiles take it.

use std::sync::LazyLock;

use http::{HeaderValue, Uri};
use hyper_util::client::proxy::matcher::Matcher;
use toolshed_config::document::Endpoint;

use crate::setup::SetupError;

static PROXIES: LazyLock<Matcher> = LazyLock::new(Matcher::from_env);

pub struct CorporateProxy {
    pub url: Endpoint,
    pub authorization: Option<HeaderValue>,
}

impl CorporateProxy {
    /// The proxy for hosts that `no_proxy` does not name. The name here is only matched, never looked up.
    pub fn for_scheme(scheme: &str) -> Result<Option<Self>, SetupError> {
        format!("{scheme}://any.invalid").parse().map_or(Ok(None), |target| Self::toward(&target))
    }

    pub fn toward(target: &Uri) -> Result<Option<Self>, SetupError> {
        let Some(proxy) = PROXIES.intercept(target) else { return Ok(None) };
        let url = proxy.uri().to_string().parse::<Endpoint>();
        let url =
            url.map_err(|error| SetupError::unusable("the proxy in the environment", error))?;
        Ok(Some(Self { url, authorization: proxy.basic_auth().cloned() }))
    }
}
