//! Tokens from an authorization server: the gateway's own, or one exchanged for a user's.

use std::sync::Arc;
use std::time::Duration;

use http::{HeaderValue, Request, Uri, header};
use secrecy::{ExposeSecret, SecretString};
use toolshed_policy::refusal::{Reason, Refusal};
use toolshed_registry::model::{Auth, OAuth, OAuthGrant};

use super::cache::PerUser;
use super::{Credential, OnBehalf};
use crate::clock::uptime;
use crate::net::{self, Fault, HttpClient};
use crate::setup::{self, SetupError};
use crate::upstream::credential::token::{self, Token};

const PATIENCE: Duration = Duration::from_secs(10);
const MAX_REPLY_BYTES: usize = 64 << 10;
/// A failure is remembered so long, so that the calls that waited for it do not each try again.
const RETRY_AFTER: Duration = Duration::from_secs(1);

pub(crate) struct Tokens {
    auth: Auth,
    settings: OAuth,
    /// The provider's own, so that its egress rules hold for its tokens too.
    client: HttpClient,
    uri: Uri,
    client_secret: SecretString,
    login: HeaderValue,
    cache: PerUser<Fetched>,
}

struct Fetched {
    outcome: Result<Arc<Credential>, Refusal>,
    fresh_until: Duration,
}

impl Tokens {
    pub(super) fn new(auth: Auth, settings: OAuth, client: HttpClient) -> Result<Self, SetupError> {
        let client_secret = setup::secret(&settings.client_secret_env)?;
        let login = token::basic_login(&settings.client_id, client_secret.expose_secret());
        Ok(Self {
            uri: net::uri(&settings.token_url)?,
            login: net::secret_header(&settings.client_secret_env, &format!("Basic {login}"))?,
            cache: PerUser::new(),
            auth,
            settings,
            client,
            client_secret,
        })
    }

    pub(super) async fn get(
        &self,
        call: Option<&OnBehalf<'_>>,
    ) -> Result<Arc<Credential>, Refusal> {
        let (holder, subject_token) = match self.settings.grant {
            OAuthGrant::ClientCredentials => (String::new(), None),
            OAuthGrant::TokenExchange => call
                .and_then(|call| Some((token::holder(call.caller)?, Some(call.subject_token?))))
                .ok_or_else(super::needs_a_user)?,
        };
        let place = self.cache.place(holder);
        let mut place = place.lock().await;
        let fetched = match place.take().filter(Fetched::is_fresh) {
            Some(fresh) => fresh,
            None => Box::pin(self.fetch(subject_token)).await,
        };
        place.insert(fetched).outcome.clone()
    }

    async fn fetch(&self, subject_token: Option<&str>) -> Fetched {
        let asked = uptime();
        match self.ask(subject_token).await {
            Ok((credential, lifetime)) => {
                Fetched { outcome: Ok(credential.into()), fresh_until: asked + lifetime }
            }
            Err(fault) => {
                tracing::warn!(client_id = self.settings.client_id, "no token was issued: {fault}");
                Fetched { outcome: Err(refusal(&fault)), fresh_until: uptime() + RETRY_AFTER }
            }
        }
    }

    async fn ask(&self, subject_token: Option<&str>) -> Result<(Credential, Duration), Fault> {
        const UNUSABLE: Fault = Fault::Malformed("it has no usable bearer token");
        let request = Request::post(&self.uri)
            .header(header::AUTHORIZATION, &self.login)
            .header(header::ACCEPT, net::JSON)
            .header(header::CONTENT_TYPE, "application/x-www-form-urlencoded");
        let form = token::request(&self.settings, subject_token);
        let reply = self.client.fetch(request, form, MAX_REPLY_BYTES, PATIENCE).await?;
        let Token { value, lifetime } = Token::read(&reply).ok_or(UNUSABLE)?;
        // The provider and its authorization server are often one, and may echo any of these.
        let related = subject_token.into_iter().chain([self.client_secret.expose_secret()]);
        let credential = Credential::with_related(&self.auth, value.expose_secret(), related, "");
        Ok((credential.or(Err(UNUSABLE))?, lifetime))
    }
}

impl Fetched {
    fn is_fresh(&self) -> bool {
        uptime() < self.fresh_until
            && !self.outcome.as_ref().is_ok_and(|token| token.was_rejected())
    }
}

fn refusal(fault: &Fault) -> Refusal {
    match fault {
        Fault::Blocked => fault.refuse_unexecuted(),
        Fault::Status(400..=403) => Reason::CredentialUnavailable.because(
            "The provider's authorization server refused a token for this call, so the tool did \
             not run. Tell the user.",
        ),
        _ => Reason::CredentialUnavailable
            .because(
                "No token could be had for the provider, so the tool did not run. Retry later.",
            )
            .retry_after(RETRY_AFTER),
    }
}
