//! The credential that a call's user has stored for a provider.

use std::sync::Arc;

use secrecy::{ExposeSecret, SecretString};
use toolshed_filter::link::proves;
use toolshed_policy::refusal::{Reason, Refusal};
use toolshed_registry::model::Auth;

use super::cache::PerUser;
use super::{Credential, OnBehalf};
use crate::store::vault::{Destination, Owner};

pub(crate) struct Personal {
    auth: Auth,
    destination: Destination,
    /// Keeps each user's compiled credential for as long as the stored value stays the same.
    cache: PerUser<(SecretString, Arc<Credential>)>,
}

impl Personal {
    pub(super) fn new(auth: Auth, destination: Destination) -> Self {
        Self { auth, destination, cache: PerUser::new() }
    }

    /// Reads the vault for every call, so that a revocation holds at once on every replica.
    pub(super) async fn get(&self, call: &OnBehalf<'_>) -> Result<Arc<Credential>, Refusal> {
        let user = call.caller.user.as_ref().ok_or_else(super::needs_a_user)?;
        let owner = Owner::new(user, &self.destination.provider);
        let stored = call.vault.get(&owner, &self.destination).await.map_err(|_| {
            let message = "Credentials cannot be read now, so the tool did not run. Retry shortly.";
            Reason::CredentialUnavailable.because(message)
        })?;
        let place = self.cache.place(user.clone());
        let mut place = place.lock().await;
        let before = place.take();
        let value = stored.ok_or_else(|| self.missing())?;
        let credential = match before {
            Some((same, credential)) if proves(value.expose_secret().as_bytes(), &same) => {
                credential
            }
            _ => Credential::new(&self.auth, value.expose_secret(), "")
                .map_err(|_| self.missing())?
                .into(),
        };
        *place = Some((value, credential.clone()));
        Ok(credential)
    }

    fn missing(&self) -> Refusal {
        Reason::CredentialUnavailable.because(format!(
            "The tool did not run: the user has stored no credential for its provider, or the \
             provider's address has changed since. Ask them to run `toolshed credentials set {}`. \
             Never ask for the credential itself.",
            self.destination.provider
        ))
    }
}
