//! Credentials that `toolshed run` lends to a provider's calls. The filter sees only their handles.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use http::{header, response};
use parking_lot::Mutex;

use super::{Credential, Upstream};
use crate::net::{self, Fault};
use crate::setup::SetupError;

/// An agent has one login to a server, and a new one with each refresh.
const MAX_LOANS: usize = 32;
const KNOCK_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Loans(Mutex<HashMap<String, Loan>>);

#[derive(Clone)]
pub struct Loan {
    pub credential: Arc<Credential>,
    pub standing: Standing,
}

/// What the provider last made of a credential.
#[derive(Clone, Copy, PartialEq, PartialOrd, Eq, Ord)]
pub enum Standing {
    Rejected,
    Untried,
    Accepted(Instant),
}

impl Upstream {
    pub fn borrow_from(&self, loans: &Arc<Loans>) {
        self.loans.get_or_init(|| loans.clone());
    }

    pub(super) fn lent(&self, handle: Option<&str>) -> Option<Arc<Credential>> {
        self.loans.get()?.0.lock().get(handle?).map(|loan| loan.credential.clone())
    }

    /// Sends an MCP request that does nothing, to see whether the credential gets it past the door.
    pub async fn knock(&self, credential: &Credential) -> Result<response::Parts, Fault> {
        let request = net::request("POST", self.endpoint.clone(), self.headers_for(credential))
            .header(header::CONTENT_TYPE, net::JSON)
            .header(header::ACCEPT, super::mcp::ACCEPT);
        let answer = self.client.send(request, r#"{"jsonrpc":"2.0","id":0,"method":"ping"}"#);
        Ok(net::within(KNOCK_TIMEOUT, answer).await?.into_parts().0)
    }
}

impl Loans {
    pub fn lend(
        &self,
        handle: &str,
        make: impl FnOnce() -> Result<Credential, SetupError>,
    ) -> Result<Loan, SetupError> {
        let mut loans = self.0.lock();
        if let Some(loan) = loans.get(handle) {
            return Ok(loan.clone());
        }
        let stalest = loans.iter().min_by_key(|(_, loan)| loan.standing);
        if let Some(stalest) =
            stalest.filter(|_| loans.len() >= MAX_LOANS).map(|(it, _)| it.clone())
        {
            loans.remove(&stalest);
        }
        let loan = Loan { credential: make()?.into(), standing: Standing::Untried };
        loans.insert(handle.to_owned(), loan.clone());
        Ok(loan)
    }

    pub(super) fn note_status(&self, credential: &Credential, status: u16) {
        if status == 401 {
            self.note(credential, Standing::Rejected);
        }
    }

    pub fn note(&self, credential: &Credential, standing: Standing) {
        let mut loans = self.0.lock();
        let lent = loans.values_mut().find(|loan| std::ptr::eq(&*loan.credential, credential));
        lent.into_iter().for_each(|loan| loan.standing = standing);
    }
}
