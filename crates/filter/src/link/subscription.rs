//! The filter's side: following the dispatchers' catalogue without flapping between replicas.

use toolshed_policy::catalogue::Catalogue;

use crate::link::{CatalogueReply, CatalogueRequest};

/// An older catalogue is taken only after this many replies in a row from replicas that lack ours.
const MAX_MISSES: u32 = 60;

#[derive(Default)]
pub struct Subscription {
    held: Option<Edition>,
    loading: Option<Edition>,
}

struct Edition {
    digest: String,
    loaded_at_ms: u64,
    catalogue: Catalogue,
    pieces_read: u32,
    misses: u32,
}

#[derive(Debug, PartialEq)]
pub enum Next {
    Wait,
    AskAgain,
    /// A new catalogue is live.
    Switched,
}

impl Subscription {
    pub fn catalogue(&self) -> Option<&Catalogue> {
        self.held.as_ref().map(|held| &held.catalogue)
    }

    /// What to ask for next. The caller adds the worker's id and its proof.
    pub fn request(&self) -> CatalogueRequest {
        let digest = |edition: &Option<Edition>| edition.as_ref().map(|e| e.digest.clone());
        CatalogueRequest {
            held_digest: digest(&self.held).unwrap_or_default(),
            wanted_digest: digest(&self.loading).unwrap_or_default(),
            wanted_piece: self.loading.as_ref().map_or(0, |loading| loading.pieces_read),
            ..CatalogueRequest::default()
        }
    }

    pub fn on_reply(&mut self, reply: CatalogueReply) -> Result<Next, serde_json::Error> {
        let mut loading = match self.loading.take() {
            Some(loading) if loading.digest == reply.digest => loading,
            Some(mut loading) => {
                if !loading.yields_to(&reply) {
                    self.loading = Some(loading);
                }
                return Ok(Next::AskAgain);
            }
            None if self.held.as_mut().is_none_or(|held| held.yields_to(&reply)) => Edition {
                digest: reply.digest,
                loaded_at_ms: reply.loaded_at_ms,
                catalogue: Catalogue::default(),
                pieces_read: 0,
                misses: 0,
            },
            None => return Ok(Next::Wait),
        };
        if reply.piece != loading.pieces_read {
            return Ok(Next::Wait);
        }
        loading.catalogue.add(serde_json::from_slice(&reply.json)?);
        loading.pieces_read += 1;
        loading.misses = 0;
        if loading.pieces_read < reply.pieces {
            self.loading = Some(loading);
            return Ok(Next::AskAgain);
        }
        self.held = Some(loading);
        Ok(Next::Switched)
    }
}

impl Edition {
    fn yields_to(&mut self, reply: &CatalogueReply) -> bool {
        if reply.digest == self.digest {
            self.loaded_at_ms = self.loaded_at_ms.max(reply.loaded_at_ms);
            self.misses = 0;
            return false;
        }
        self.misses = self.misses.saturating_add(1);
        reply.loaded_at_ms > self.loaded_at_ms || self.misses >= MAX_MISSES
    }
}
