//! A provider's credential, wherever it comes from.

mod cache;
mod oauth;
mod personal;
pub(crate) mod token;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use http::{HeaderName, HeaderValue};
use oauth::Tokens;
use personal::Personal;
use secrecy::ExposeSecret;
use toolshed_config::document::Source;
use toolshed_mcp::text::without_bom;
use toolshed_policy::caller::Caller;
use toolshed_policy::refusal::{Reason, Refusal};
use toolshed_redact::KnownSecrets;
use toolshed_registry::model::{Auth, CredentialSource, Provider};

use crate::net::{self, HttpClient};
use crate::reloading::Reloading;
use crate::setup::{self, SetupError};
use crate::store::vault::Vault;

/// How long the last value of a missing or empty `auth_file` is used, since it may be in rotation.
const AUTH_FILE_GRACE: Duration = Duration::from_secs(3);

/// One credential, and all that must live and die with it.
#[derive(Default)]
pub struct Credential {
    pub(super) header: Option<(HeaderName, HeaderValue)>,
    pub(super) secrets: KnownSecrets,
    rejected: AtomicBool,
}

impl Credential {
    /// `origin` says where the value came from, for errors.
    pub fn new(auth: &Auth, value: &str, origin: &str) -> Result<Self, SetupError> {
        Self::with_related(auth, value, [], origin)
    }

    /// `related` secrets are never sent to the provider, but are redacted like the value.
    fn with_related<'s>(
        auth: &Auth,
        value: &'s str,
        related: impl IntoIterator<Item = &'s str>,
        origin: &str,
    ) -> Result<Self, SetupError> {
        let name = HeaderName::try_from(&*auth.header)
            .map_err(|error| SetupError::unusable(&auth.header, error))?;
        let header = Some((name, net::secret_header(origin, &auth.header_value(value))?));
        let secrets = KnownSecrets::new(related.into_iter().chain([value]))
            .map_err(|error| SetupError::unusable(origin, error))?;
        if secrets.has_weak_secret() {
            tracing::warn!(
                origin,
                "the credential is too short or too common to be matched safely, so it is \
                 redacted only under a credential's name; use a longer, random credential"
            );
        }
        Ok(Self { header, secrets, ..Self::default() })
    }

    /// After a provider's 401, a token that can be fetched anew is not used again.
    pub(super) fn note_status(&self, status: u16) {
        if status == 401 {
            self.rejected.store(true, Ordering::Relaxed);
        }
    }

    fn was_rejected(&self) -> bool {
        self.rejected.load(Ordering::Relaxed)
    }
}

pub(crate) enum Credentials {
    Fixed(Arc<Credential>),
    File(Arc<Reloading<Credential>>),
    OAuth(Box<Tokens>),
    Personal(Personal),
}

/// What a credential that belongs to a call's user is found by.
pub(crate) struct OnBehalf<'a> {
    pub(crate) caller: &'a Caller,
    pub(crate) subject_token: Option<&'a str>,
    pub(crate) vault: &'a Vault,
}

impl Credentials {
    pub(super) fn new(provider: &Provider, client: &HttpClient) -> Result<Self, SetupError> {
        let Some(auth) = provider.auth.clone() else { return Ok(Self::Fixed(Arc::default())) };
        match auth.source.clone() {
            CredentialSource::Env(name) => Ok(Self::Fixed(
                Credential::new(&auth, setup::secret(&name)?.expose_secret(), &name)?.into(),
            )),
            CredentialSource::File(path) => {
                let file = Reloading::new(vec![path.0], move |files| from_file(&auth, files))?;
                Ok(Self::File(file.watch_in_background()))
            }
            CredentialSource::OAuth(oauth) => {
                Ok(Self::OAuth(Tokens::new(auth, *oauth, client.clone())?.into()))
            }
            CredentialSource::Personal => Ok(Self::Personal(Personal::new(auth, provider.into()))),
        }
    }

    /// The gateway's own credential, for requests that no agent made.
    pub(crate) async fn current(&self) -> Result<Arc<Credential>, Refusal> {
        match self {
            Self::Fixed(credential) => Ok(credential.clone()),
            Self::File(file) => file.get_within_grace(AUTH_FILE_GRACE).ok_or_else(|| {
                Reason::CredentialUnavailable.because(
                    "The provider's credential is missing, so the tool did not run. Tell the \
                     gateway's operator.",
                )
            }),
            Self::OAuth(tokens) => tokens.get(None).await,
            Self::Personal(_) => Err(needs_a_user()),
        }
    }

    pub(crate) async fn for_call(&self, call: &OnBehalf<'_>) -> Result<Arc<Credential>, Refusal> {
        match self {
            Self::Fixed(_) | Self::File(_) => self.current().await,
            Self::OAuth(tokens) => tokens.get(Some(call)).await,
            Self::Personal(personal) => Box::pin(personal.get(call)).await,
        }
    }
}

fn needs_a_user() -> Refusal {
    Reason::CredentialUnavailable.because(
        "This tool acts for a signed-in user, and the call has none, so it did not run. Do not retry.",
    )
}

fn from_file(auth: &Auth, files: &[Source]) -> Result<Credential, SetupError> {
    let origin: String = files.iter().map(|file| file.path.display().to_string()).collect();
    let text = files.first().and_then(|file| str::from_utf8(&file.bytes).ok()).unwrap_or_default();
    match without_bom(text).trim() {
        "" => Err(SetupError::unusable(origin, "it is empty, or not UTF-8 text")),
        value => Credential::new(auth, value, &origin),
    }
}
