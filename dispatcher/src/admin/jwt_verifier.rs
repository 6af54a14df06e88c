//! People whom an identity provider vouches for, by a signed token.

use std::time::Duration;

use http::{Request, StatusCode, Uri};
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{AlgorithmFamily, DecodingKey, Validation};
use serde_json::value::RawValue;
use tokio::sync::Mutex;
use toolshed_config::settings::egress::Route;
use toolshed_config::settings::{AdminJwt, Identity};
use toolshed_mcp::json::{Json, MAX_DEPTH};

use super::reply::Rejection;
use crate::admin::access::Person;
use crate::clock::uptime;
use crate::net::{self, Fault, HttpClient};
use crate::setup::SetupError;

const PATIENCE: Duration = Duration::from_secs(5);
const MAX_KEY_SET_BYTES: usize = 1 << 20;
const KEEP_KEYS: Duration = Duration::from_secs(60);
/// A token that no key verifies may be signed by a new one, but anyone can send such a token.
const MIN_FETCH_INTERVAL: Duration = Duration::from_secs(2);
const CLOCK_SKEW_SECONDS: u64 = 5;

pub(super) struct Issuer {
    settings: AdminJwt,
    agents_identity: Identity,
    client: HttpClient,
    uri: Uri,
    keys: Mutex<Option<Fetched>>,
}

struct Fetched {
    keys: Option<Vec<DecodingKey>>,
    at: Duration,
}

impl Issuer {
    pub(super) fn new(settings: &AdminJwt, agents_identity: &Identity) -> Result<Self, SetupError> {
        Ok(Self {
            settings: settings.clone(),
            agents_identity: agents_identity.clone(),
            client: HttpClient::new(Route::DIRECT, &settings.tls, PATIENCE)?,
            uri: net::uri(&settings.jwks_url)?,
            keys: Mutex::default(),
        })
    }

    pub(super) async fn verify(&self, token: &str) -> Result<Option<Person>, Rejection> {
        if jsonwebtoken::decode_header(token).is_err() {
            return Ok(None);
        }
        match self.verify_by_keys_within(KEEP_KEYS, token).await {
            Ok(Some(person)) => Ok(Some(person)),
            _ => self.verify_by_keys_within(MIN_FETCH_INTERVAL, token).await,
        }
    }

    async fn verify_by_keys_within(
        &self,
        max_age: Duration,
        token: &str,
    ) -> Result<Option<Person>, Rejection> {
        let mut held = self.keys.lock().await;
        if held.as_ref().is_none_or(|fetched| uptime() > fetched.at + max_age) {
            let keys = self.fetch().await.inspect_err(|fault| tracing::warn!("admin.jwt: {fault}"));
            *held = Some(Fetched { keys: keys.ok(), at: uptime() });
        }
        let keys = held.as_ref().and_then(|fetched| fetched.keys.as_ref()).ok_or_else(|| {
            let cause = "the identity provider's keys cannot be fetched";
            Rejection::new(StatusCode::SERVICE_UNAVAILABLE, cause)
        })?;
        Ok(keys.iter().find_map(|key| self.verify_by(key, token)))
    }

    /// The key, not the token, decides which algorithms may be used.
    fn verify_by(&self, key: &DecodingKey, token: &str) -> Option<Person> {
        let mut rules = Validation::new_for_family(key.family());
        rules.set_issuer(&[&self.settings.issuer]);
        rules.set_audience(&[&self.settings.audience]);
        rules.set_required_spec_claims(&["iss", "aud", "exp", "sub"]);
        (rules.validate_nbf, rules.leeway) = (true, CLOCK_SKEW_SECONDS);
        let claims = jsonwebtoken::decode::<Box<RawValue>>(token, key, &rules).ok()?.claims;
        let claims = Json::parse(claims.get()).ok()?;
        Person::from_claims(&claims, &self.settings, &self.agents_identity)
    }

    /// Keys of unknown kinds are passed over, and so are symmetric ones, which anyone could read here.
    async fn fetch(&self) -> Result<Vec<DecodingKey>, Fault> {
        let body =
            self.client.fetch(Request::get(&self.uri), "", MAX_KEY_SET_BYTES, PATIENCE).await?;
        let set = Json::parse_bytes(&body, MAX_DEPTH).ok();
        let listed = set.as_ref().and_then(|set| set.get("keys")?.as_array());
        let keys = listed.ok_or(Fault::Malformed("it is not a JSON Web Key Set"))?.iter();
        Ok(keys
            .filter_map(|key| {
                DecodingKey::from_jwk(&serde_json::from_str::<Jwk>(key.raw).ok()?).ok()
            })
            .filter(|key| key.family() != AlgorithmFamily::Hmac)
            .collect())
    }
}
