//! Migration of stored records: to a new key, and from release 0.1.0.
//!
//! A legacy record names neither its environment nor its provider's origin. It belongs to each
//! environment whose key decrypts it, and to the origin that its provider has at the upgrade.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use super::keys::Keys;
use super::record::{Record, is_legacy};
use super::storage::Storage;
use super::{Destination, Owner, Vault};
use crate::store::redis::Unavailable;

/// After this, the dispatcher starts while the migration continues.
const STARTUP_TIMEOUT: Duration = Duration::from_secs(5);
const MIN_BACKOFF: Duration = Duration::from_millis(250);
/// During a rotation, a replica that has not been restarted yet still writes with the previous key.
const REPEAT_INTERVAL: Duration = Duration::from_secs(30);

impl Vault {
    /// `destinations` are the providers that have personal credentials now.
    pub(crate) async fn start_migration(self: &Arc<Self>, destinations: Vec<Destination>) {
        let (vault, (sender, first_attempt)) = (self.clone(), oneshot::channel::<()>());
        tokio::spawn(async move {
            let mut outcome = vault.migrate(&destinations).await;
            drop(sender);
            let mut backoff = MIN_BACKOFF;
            while outcome.is_err() {
                sleep(backoff).await;
                backoff = REPEAT_INTERVAL.min(backoff * 2);
                outcome = vault.migrate(&destinations).await;
            }
            if let (true, Ok(count)) = (vault.keys.has_previous_key(), outcome) {
                report_reencryption(count);
                vault.repeat_reencryption().await;
            }
        });
        let _ = timeout(STARTUP_TIMEOUT, first_attempt).await;
    }

    async fn repeat_reencryption(&self) {
        loop {
            sleep(REPEAT_INTERVAL).await;
            if let Ok(count @ 1..) = self.migrate(&[]).await {
                report_reencryption(count);
            }
        }
    }

    /// Returns the number of records that were written.
    async fn migrate(&self, destinations: &[Destination]) -> Result<usize, Unavailable> {
        let base_storage = self.legacy_storage.as_ref().unwrap_or(&self.storage);
        if matches!(base_storage, Storage::Directory(directory) if !directory.exists()) {
            return Ok(0);
        }
        for destination in destinations {
            self.pin_legacy_origin(destination).await?;
        }
        let mut owners = BTreeSet::new();
        if let Some(legacy_storage) = &self.legacy_storage {
            owners.extend(legacy_storage.list_owners().await?);
        }
        if self.keys.has_previous_key() {
            owners.extend(self.storage.list_owners().await?);
        }
        let mut written_count = 0;
        for owner in &owners {
            written_count += usize::from(self.migrate_record(owner).await?);
        }
        Ok(written_count)
    }

    /// Encrypts the record with the current key, in this environment's storage, unless it already is.
    async fn migrate_record(&self, owner: &Owner) -> Result<bool, Unavailable> {
        let current = self.storage.read(owner).await?;
        let record = match &current {
            Some(encrypted) => {
                self.keys.load()?.iter().skip(1).find_map(|key| key.decrypt(owner, encrypted))
            }
            None => self.read_legacy_record(owner).await?,
        };
        let Some(record) = record else { return Ok(false) };
        self.storage.replace(owner, current, Some(self.encrypt(owner, &record)?)).await
    }

    /// Returns the origin to which the provider's legacy records are bound.
    pub(super) async fn pin_legacy_origin(
        &self,
        Destination { provider, origin }: &Destination,
    ) -> Result<String, Unavailable> {
        if let Some(pinned) = self.legacy_origins.lock().get(provider) {
            return Ok(pinned.clone());
        }
        let pinned = self.storage.pin_origin(provider, origin).await?;
        self.legacy_origins.lock().insert(provider.clone(), pinned.clone());
        Ok(pinned)
    }

    pub(super) async fn read_legacy_record(
        &self,
        owner: &Owner,
    ) -> Result<Option<Record>, Unavailable> {
        let Some(storage) = &self.legacy_storage else { return Ok(None) };
        match storage.read(owner).await? {
            Some(encrypted) if is_legacy(&encrypted) => self.decrypt(owner, &encrypted),
            _ => Ok(None),
        }
    }

    /// Returns `false` if a record remains in `legacy_storage` because it may be production's.
    pub(super) async fn remove_legacy_record(&self, owner: &Owner) -> Result<bool, Unavailable> {
        let Some(storage) = &self.legacy_storage else { return Ok(true) };
        let Some(encrypted) = storage.read(owner).await?.filter(|record| is_legacy(record)) else {
            return Ok(true);
        };
        // Production never uses the local key.
        if matches!(self.keys, Keys::Local(_)) && self.decrypt(owner, &encrypted)?.is_some() {
            return storage.replace(owner, Some(encrypted), None).await;
        }
        Ok(false)
    }
}

fn report_reencryption(count: usize) {
    tracing::info!(count, "re-encrypted every personal credential that had a previous key");
}
