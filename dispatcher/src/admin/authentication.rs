//! Who a bearer token on the admin listener belongs to.

use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::time::Duration;

use http::StatusCode;
use lru::LruCache;
use parking_lot::Mutex;
use secrecy::{ExposeSecret, SecretString};
use toolshed_config::settings::Settings;
use toolshed_mcp::digest;

use super::jwt_verifier::Issuer;
use super::reply::Rejection;
use crate::admin::access::{Person, Role};
use crate::clock::wall_clock_ms;
use crate::random;
use crate::setup::{self, SetupError};
use crate::store::state_dir;

const MIN_TOKEN_BYTES: usize = 16;
const MAX_PASSES: NonZeroUsize = NonZeroUsize::MIN.saturating_add(255);
const LINK_LIFETIME: Duration = Duration::from_secs(300);
const SESSION_LIFETIME: Duration = Duration::from_secs(8 * 3600);

pub(super) struct People {
    operator_token: Option<SecretString>,
    by_token: HashMap<Fingerprint, Person>,
    issuer: Option<Issuer>,
    links: Passes,
    sessions: Passes,
}

/// Tokens are looked up by digest, so the time that a lookup takes tells nothing about them.
#[derive(PartialEq, Eq, Hash)]
struct Fingerprint(String);

/// Tokens that this process has handed out, each with its own end.
struct Passes(Mutex<LruCache<Fingerprint, (Person, u64)>>);

impl People {
    pub(super) fn new(settings: &Settings) -> Result<Self, SetupError> {
        let admin = &settings.admin;
        let lasting = |name: &str, role| Person {
            name: name.into(),
            role,
            is_console_session: false,
            until_ms: u64::MAX,
        };
        let mut by_token = HashMap::new();
        for (name, approver) in &admin.approvers {
            let token = setup::secret(&approver.token_env)?;
            let token = token.expose_secret();
            let shared = by_token.insert(Fingerprint::of(token), lasting(name, Role::Approver));
            if shared.is_some() || token.len() < MIN_TOKEN_BYTES {
                let cause = format!(
                    "each approver needs their own, of {MIN_TOKEN_BYTES} characters or more"
                );
                return Err(SetupError::unusable(&approver.token_env, cause));
            }
        }
        let operator_token =
            admin.has_operator(settings.environment).then(state_dir::random_secret);
        if let Some(token) = &operator_token {
            // Only this user can read the token. A container's user may have no name.
            let name = whoami::username().unwrap_or_else(|_| "operator".into());
            by_token.insert(Fingerprint::of(token.expose_secret()), lasting(&name, Role::Operator));
        }
        let issuer = admin.jwt.as_ref().map(|jwt| Issuer::new(jwt, &settings.identity));
        Ok(Self {
            operator_token,
            by_token,
            issuer: issuer.transpose()?,
            links: Passes::new(),
            sessions: Passes::new(),
        })
    }

    pub(super) fn operator_token(&self) -> Option<String> {
        self.operator_token.as_ref().map(|token| token.expose_secret().to_owned())
    }

    pub(super) async fn identify(&self, token: &str) -> Result<Person, Rejection> {
        let fingerprint = Fingerprint::of(token);
        let session = self.sessions.0.lock().get(&fingerprint).cloned().and_then(unexpired);
        let person = match (self.by_token.get(&fingerprint).cloned().or(session), &self.issuer) {
            (None, Some(issuer)) => issuer.verify(token).await?,
            (known, _) => known,
        };
        person
            .ok_or_else(|| Rejection::new(StatusCode::UNAUTHORIZED, "the token is not valid here"))
    }

    /// The code of a sign-in link.
    pub(super) fn link_for(&self, person: Person) -> String {
        self.links.issue(Person { is_console_session: true, ..person }, LINK_LIFETIME)
    }

    /// Trades a link's code for a session's token, once.
    pub(super) fn redeem(&self, code: &str) -> Option<String> {
        let person = unexpired(self.links.0.lock().pop(&Fingerprint::of(code))?)?;
        Some(self.sessions.issue(person, SESSION_LIFETIME))
    }
}

impl Fingerprint {
    fn of(token: &str) -> Self {
        Self(digest::of_parts([token]))
    }
}

impl Passes {
    fn new() -> Self {
        Self(Mutex::new(LruCache::new(MAX_PASSES)))
    }

    /// A pass never outlasts the proof that it was given for.
    fn issue(&self, person: Person, lifetime: Duration) -> String {
        let end_ms = person.until_ms.min(wall_clock_ms() + lifetime.as_millis() as u64);
        let token = random::hex::<32>();
        self.0.lock().put(Fingerprint::of(&token), (person, end_ms));
        token
    }
}

fn unexpired((person, end_ms): (Person, u64)) -> Option<Person> {
    (wall_clock_ms() < end_ms).then_some(person)
}
