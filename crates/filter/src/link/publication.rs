//! The dispatcher's side: the catalogue in pieces, each small enough to load without stalling a worker.

use bytes::Bytes;
use serde_json::value::{RawValue, to_raw_value};
use toolshed_policy::catalogue::{CatalogueSource, Piece};
use toolshed_policy::inspect::Checks;

use crate::link::{CatalogueReply, CatalogueRequest};

const PIECE_BYTES: usize = 128 * 1024;

pub struct Published {
    pub digest: String,
    loaded_at_ms: u64,
    pieces: Vec<Bytes>,
}

impl Published {
    pub fn new(
        source: CatalogueSource,
        checks: &Checks,
        page_size: usize,
        loaded_at_ms: u64,
    ) -> Result<Self, serde_json::Error> {
        let CatalogueSource { contracts, compact_agents, revision } = source;
        let head = Piece::Head { checks: checks.clone(), page_size, compact_agents };
        let mut pieces = vec![encode(&head)?];
        let (mut batch, mut batch_bytes) = (Vec::new(), 0);
        for contract in contracts {
            let contract = to_raw_value(contract)?;
            batch_bytes += contract.get().len();
            batch.push(contract);
            if batch_bytes >= PIECE_BYTES {
                pieces.push(encode(&Piece::Tools(std::mem::take(&mut batch)))?);
                batch_bytes = 0;
            }
        }
        pieces.push(encode(&Piece::Tools(batch))?);
        let content = pieces.iter().map(Bytes::as_ref).chain([revision.as_bytes()]);
        Ok(Self { digest: toolshed_mcp::digest::of_parts(content), loaded_at_ms, pieces })
    }

    pub fn answer(&self, request: &CatalogueRequest) -> CatalogueReply {
        let piece = if request.wanted_digest == self.digest { request.wanted_piece } else { 0 };
        let json = self.pieces.get(piece as usize).filter(|_| request.held_digest != self.digest);
        CatalogueReply {
            digest: self.digest.clone(),
            loaded_at_ms: self.loaded_at_ms,
            piece,
            pieces: self.pieces.len() as u32,
            json: json.cloned().unwrap_or_default(),
        }
    }
}

fn encode(piece: &Piece<Box<RawValue>>) -> Result<Bytes, serde_json::Error> {
    serde_json::to_vec(piece).map(Bytes::from)
}
