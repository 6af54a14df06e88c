//! Personal credentials, encrypted at rest: in Redis where there is one, else in `state_dir`.

mod keys;
mod migration;
mod record;
mod storage;

use std::collections::HashMap;

use keys::Keys;
use parking_lot::Mutex;
use record::{Metadata, Record};
use secrecy::SecretString;
use storage::Storage;
use toolshed_config::settings::Settings;
use toolshed_mcp::digest;
use toolshed_registry::model::{Auth, Provider, Registry};

use crate::clock::wall_clock_ms;
use crate::setup::SetupError;
use crate::store::redis::{Redis, Revocations, Unavailable};

/// Takes the place of a revoked record while a legacy record of the same owner remains.
const TOMBSTONE: &[u8] = &[0];

pub(crate) struct Vault {
    keys: Keys,
    storage: Storage,
    /// In development, production's storage, which release 0.1.0 used in both environments.
    legacy_storage: Option<Storage>,
    /// With Redis, a record is void if it was stored before its owner's latest revocation.
    revocations: Option<Revocations>,
    /// For each provider's name, the origin to which its legacy records are bound.
    legacy_origins: Mutex<HashMap<String, String>>,
}

/// The digest of one user and one provider, which names a record.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Owner(String);

/// What a credential is bound to.
pub(crate) struct Destination {
    pub(crate) provider: String,
    origin: String,
}

impl Owner {
    pub(crate) fn new(user: &str, provider: &str) -> Self {
        Self(digest::of_parts([user, provider]))
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }
}

impl Destination {
    /// Returns one for each provider that has personal credentials.
    pub(crate) fn list_in(registry: &Registry) -> Vec<Self> {
        let providers = registry.providers.values();
        let personal = providers.filter(|it| it.auth.as_ref().is_some_and(Auth::is_personal));
        personal.map(|provider| Self::from(&**provider)).collect()
    }
}

impl From<&Provider> for Destination {
    fn from(provider: &Provider) -> Self {
        let origin = provider.endpoint.origin().ascii_serialization();
        Self { provider: provider.name.clone(), origin }
    }
}

impl Vault {
    pub(crate) fn new(settings: &Settings, redis: Option<Redis>) -> Result<Self, SetupError> {
        let directory = settings.state_dir.join("credentials");
        let [base_storage, development_storage] = match &redis {
            Some(redis) => [redis.get_base_key("credential:"), redis.key("credential:")]
                .map(|key_prefix| Storage::Redis { redis: redis.clone(), key_prefix }),
            None => [directory.clone(), directory.join("development")].map(Storage::Directory),
        };
        let (storage, legacy_storage) = match settings.is_production() {
            true => (base_storage, None),
            false => (development_storage, Some(base_storage)),
        };
        Ok(Self {
            keys: Keys::new(settings)?,
            storage,
            legacy_storage,
            revocations: redis
                .map(|redis| Revocations::new(&redis, "vault", &settings.state_dir, None)),
            legacy_origins: Mutex::default(),
        })
    }

    /// Returns `None` also for a record that no key decrypts, that is revoked, or that was stored
    /// for another origin: its user must store the credential again.
    pub(crate) async fn get(
        &self,
        owner: &Owner,
        destination: &Destination,
    ) -> Result<Option<SecretString>, Unavailable> {
        let (record, revoked_at_ms) =
            tokio::try_join!(self.read_record(owner), self.get_revocation_time_ms(owner))?;
        let Some(record) = record.filter(|record| record.get_stored_at_ms() >= revoked_at_ms)
        else {
            return Ok(None);
        };
        let origin = match record.metadata {
            Some(metadata) => metadata.origin,
            None => self.pin_legacy_origin(destination).await?,
        };
        Ok((origin == destination.origin).then_some(record.value))
    }

    /// Whether there is a record to revoke, even one that cannot be used.
    pub(crate) async fn contains(&self, owner: &Owner) -> Result<bool, Unavailable> {
        match self.storage.read(owner).await? {
            Some(encrypted) => Ok(encrypted != TOMBSTONE),
            None => Ok(self.read_legacy_record(owner).await?.is_some()),
        }
    }

    /// Stores `value`, and revokes the value that it replaces. It is safe to retry.
    pub(crate) async fn set(
        &self,
        owner: &Owner,
        destination: &Destination,
        value: &str,
    ) -> Result<(), Unavailable> {
        let stored_at_ms = self.get_next_time_ms(owner).await?;
        let metadata = Some(Metadata { stored_at_ms, origin: destination.origin.clone() });
        let encrypted = self.encrypt(owner, &Record { value: value.into(), metadata })?;
        self.overwrite(owner, Some(encrypted)).await?;
        self.add_revocation(owner, stored_at_ms).await?;
        self.remove_legacy_record(owner).await.map(drop)
    }

    /// It is safe to retry.
    pub(crate) async fn revoke(&self, owner: &Owner) -> Result<(), Unavailable> {
        self.add_revocation(owner, self.get_next_time_ms(owner).await?).await?;
        let has_legacy_record = !self.remove_legacy_record(owner).await?;
        self.overwrite(owner, has_legacy_record.then(|| TOMBSTONE.to_vec())).await
    }

    async fn read_record(&self, owner: &Owner) -> Result<Option<Record>, Unavailable> {
        let Some(encrypted) = self.storage.read(owner).await? else {
            return self.read_legacy_record(owner).await;
        };
        self.decrypt(owner, &encrypted)
    }

    async fn overwrite(&self, owner: &Owner, next: Option<Vec<u8>>) -> Result<(), Unavailable> {
        // Re-encryption may change the record between the read and the write.
        while !self.storage.replace(owner, self.storage.read(owner).await?, next.clone()).await? {}
        Ok(())
    }

    /// The current time, or a later one if another replica's clock was ahead.
    async fn get_next_time_ms(&self, owner: &Owner) -> Result<u64, Unavailable> {
        let stored_at_ms = self.read_record(owner).await?.map_or(0, |it| it.get_stored_at_ms());
        let latest_ms = stored_at_ms.max(self.get_revocation_time_ms(owner).await?);
        Ok(wall_clock_ms().max(latest_ms + 1))
    }

    /// Returns 0 if the owner has no revocation.
    async fn get_revocation_time_ms(&self, owner: &Owner) -> Result<u64, Unavailable> {
        let Some(revocations) = &self.revocations else { return Ok(0) };
        Ok(revocations.get_time_ms(&owner.0).await?.unwrap_or_default())
    }

    async fn add_revocation(&self, owner: &Owner, time_ms: u64) -> Result<(), Unavailable> {
        let Some(revocations) = &self.revocations else { return Ok(()) };
        revocations.add(&owner.0, time_ms).await
    }

    fn encrypt(&self, owner: &Owner, record: &Record) -> Result<Vec<u8>, Unavailable> {
        self.keys.load()?.first().and_then(|key| key.encrypt(owner, record)).ok_or(Unavailable)
    }

    fn decrypt(&self, owner: &Owner, encrypted: &[u8]) -> Result<Option<Record>, Unavailable> {
        Ok(self.keys.load()?.iter().find_map(|key| key.decrypt(owner, encrypted)))
    }
}

fn report_file_error(cause: impl std::fmt::Display) -> Unavailable {
    tracing::warn!("cannot access personal credentials in `state_dir`: {cause}");
    Unavailable
}
