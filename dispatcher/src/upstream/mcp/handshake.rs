//! Opening a session: probing a provider's era, then `initialize` if it is a legacy one.

use std::time::Duration;

use toolshed_mcp::json::Json;
use toolshed_mcp::wire::{Era, METHOD_HEADER, SESSION_HEADER, upstream as wire};

use super::exchange::{Response, Waiting};
use super::link::{
    AuthHeader, Endpoint, Link, MAX_CONTROL_MESSAGE_BYTES, Session, copy_session_id, next_id,
};
use crate::net::Fault;

/// Some legacy servers never answer a method that they do not know.
const PROBE_TIMEOUT: Duration = Duration::from_secs(10);

/// A session that is deleted upstream when this is dropped, so that a cancelled call leaks none.
pub(super) struct NewSession<'a> {
    endpoint: &'a Endpoint,
    auth: &'a AuthHeader,
    pub(super) session: Session,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Probe {
    First,
    /// The provider is known to be a legacy one, so it is probed only if it rejects `initialize`.
    OnRejection,
}

impl<'a> NewSession<'a> {
    pub(super) async fn open(
        endpoint: &'a Endpoint,
        auth: &'a AuthHeader,
        probe: Probe,
    ) -> Result<Self, Fault> {
        if probe == Probe::OnRejection {
            match Self::initialize(endpoint, auth).await {
                Err(Fault::Status(400 | 404) | Fault::Malformed(_)) => {}
                outcome => return outcome.map_err(as_handshake_fault),
            }
        }
        let link = Link { endpoint, auth, session: &Session::MODERN };
        let era = tokio::time::timeout(PROBE_TIMEOUT, probe_era(link)).await;
        match era.unwrap_or(Ok(Era::Legacy)).map_err(as_handshake_fault)? {
            Era::Modern => Ok(Self { endpoint, auth, session: Session::MODERN }),
            Era::Legacy => Self::initialize(endpoint, auth).await.map_err(as_handshake_fault),
        }
    }

    pub(super) fn get_link(&self) -> Link<'_> {
        Link { endpoint: self.endpoint, auth: self.auth, session: &self.session }
    }

    /// Takes the session, which then stays open upstream.
    pub(super) fn keep(mut self) -> Session {
        std::mem::replace(&mut self.session, Session::UNINITIALIZED)
    }

    async fn initialize(endpoint: &'a Endpoint, auth: &'a AuthHeader) -> Result<Self, Fault> {
        let (mut new, id) = (Self { endpoint, auth, session: Session::UNINITIALIZED }, next_id());
        let response =
            endpoint.client.send(new.get_link().build_post(), wire::initialize(id)).await?;
        if !response.status().is_success() {
            return Err(Fault::Status(response.status().as_u16()));
        }
        let session_id = response.headers().get(SESSION_HEADER);
        new.session.id = session_id.and_then(|id| copy_session_id(id.as_bytes()));
        let read = |response: Response| {
            let result = response.ok()?;
            Some((wire::agreed_version(result)?, wire::should_open_session_stream(result)))
        };
        let agreed = wait_for(new.get_link(), id).response(response, &read).await?;
        let (revision, listens) =
            agreed.ok_or(Fault::Malformed("it names no revision that we speak"))?;
        new.session.revision = Some(revision);
        new.session.listens = listens && new.session.id.is_some();
        new.get_link().send_message(wire::notification("notifications/initialized", "{}")).await?;
        Ok(new)
    }
}

impl Drop for NewSession<'_> {
    fn drop(&mut self) {
        self.get_link().delete_session_in_background();
    }
}

/// Whether the provider still has the session. An outage or an expired token proves nothing, and
/// the session may hold the caller's state, so those are errors.
pub(super) async fn is_session_alive(link: Link<'_>) -> Result<bool, Fault> {
    if link.session.id.is_none() {
        return Ok(false);
    }
    let ping = wire::plain_request(next_id(), "ping", link.session.era);
    match link.send_message(ping).await.map_err(as_handshake_fault)?.as_u16() {
        200..=299 => Ok(true),
        status @ (401 | 407 | 408 | 429 | 502..) => Err(Fault::Status(status)),
        _ => Ok(false),
    }
}

async fn probe_era(link: Link<'_>) -> Result<Era, Fault> {
    const METHOD: &str = "server/discover";
    let id = next_id();
    let request = link.build_post().header(METHOD_HEADER, METHOD);
    let response = link.endpoint.client.send(request, wire::plain_request(id, METHOD, Era::Modern));
    let response = response.await?;
    let status = response.status().as_u16();
    let get_era = |message: Option<&Json>| wire::era_from_probe(status, message);
    let era = match wait_for(link, id).final_message(response, &|reply| get_era(Some(reply))).await
    {
        Err(Fault::Malformed(_) | Fault::NoResponse | Fault::TooLarge) => get_era(None),
        read => read?,
    };
    era.ok_or(Fault::Status(status))
}

fn wait_for(link: Link<'_>, id: u64) -> Waiting<'_> {
    Waiting { link, id, limit: MAX_CONTROL_MESSAGE_BYTES, invocation: None }
}

/// These faults would otherwise tell an agent that its tool ran.
fn as_handshake_fault(fault: Fault) -> Fault {
    match fault {
        Fault::Broken(_) | Fault::Malformed(_) | Fault::NoResponse | Fault::TooLarge => {
            Fault::Handshake(fault.to_string())
        }
        other => other,
    }
}
