//! The adapter for Streamable HTTP MCP servers, of either era.

mod events;
mod exchange;
mod handshake;
mod link;
mod pool;
pub(crate) mod session_scope;

use std::collections::HashSet;

use exchange::{Exchange, Outcome, Response};
use handshake::{NewSession, Probe};
use link::Link;
pub(super) use link::{ACCEPT, Endpoint, Session};
use pool::Checkout;
pub(super) use pool::Pool;
pub(crate) use pool::SessionPools;
use toolshed_config::document::RawJson;
use toolshed_mcp::json::{Json, ObjectWriter};
use toolshed_policy::output::Output;
use toolshed_policy::refusal::Refusal;

use super::{Credential, Invocation, Upstream};
use crate::net::{self, Fault};

const MAX_PAGE_BYTES: usize = 32 << 20;
const MAX_PAGES: usize = 10_000;
const MAX_LIST_BYTES: usize = 256 << 20;

pub(super) async fn call<T>(
    upstream: &Upstream,
    name: &str,
    arguments: &str,
    mirrored: &[(&str, String)],
    invocation: &Invocation<'_>,
    render: &(impl Fn(Output) -> T + Sync),
) -> Result<Result<T, Refusal>, Fault> {
    let exchange = Exchange {
        method: "tools/call",
        params: &|params| params.string("name", name).raw("arguments", arguments),
        limit: invocation.tool.max_output_bytes,
        call: Some(exchange::Call { name, mirrored, invocation }),
    };
    let read = |response: Response| match response {
        Ok(result) => invocation.scrubber().mcp_result(result).map(render),
        Err((code, message)) => Ok(render(invocation.scrubber().mcp_error(code, message))),
    };
    let Invocation { sessions, caller, credential, .. } = invocation;
    let (pool, endpoint) = (sessions.get_pool(upstream), upstream.get_mcp_endpoint());
    let mut checkout = Checkout::new(pool, endpoint, caller, &credential.header);
    let mut rejected = None;
    loop {
        let session = checkout.get_session(rejected.as_deref()).await?;
        if let Some(reset) = checkout.reset {
            invocation.session_reset.get_or_init(|| reset);
        }
        // A call is sent again only if the provider turned it away unread, and not once a session
        // that was opened in place of a rejected one has been rejected too.
        match exchange.run(checkout.get_link(&session), &read).await? {
            Outcome::Answered(result) => return Ok(result),
            Outcome::NeedsHandshake(_) if rejected.is_none() || checkout.is_from_store => {
                rejected = Some(session);
            }
            Outcome::NeedsHandshake(status) => return Err(Fault::Status(status)),
            Outcome::Doubtful(result) => {
                checkout.doubt(&session);
                return result;
            }
        }
    }
}

impl Upstream {
    /// Every tool that an MCP provider lists, as it describes them. Nothing is called or adopted.
    /// The list is read in a session of its own, which no caller ever uses.
    pub async fn list_tools(&self, credential: &Credential) -> Result<Vec<RawJson>, Fault> {
        let (endpoint, auth) = (self.get_mcp_endpoint(), &credential.header);
        let opening = NewSession::open(endpoint, auth, Probe::First);
        let opened = net::within(self.provider.timeout, opening).await?;
        if opened.session.id.is_none() {
            self.stateless_session.get_or_init(|| opened.session.clone().into());
        }
        let tools = list_pages(opened.get_link()).await;
        // Awaited, since a command may exit as soon as it has the list.
        Link { endpoint, auth, session: &opened.keep() }.delete_session().await;
        tools
    }

    /// Takes over the handshake with which `lister` listed the same provider, if that is stateless.
    pub fn inherit_handshake(&self, lister: &Self) {
        if let Some(session) = lister.stateless_session.get() {
            self.stateless_session.get_or_init(|| session.clone());
        }
    }
}

async fn list_pages(link: Link<'_>) -> Result<Vec<RawJson>, Fault> {
    let (mut tools, mut cursors) = (Vec::new(), HashSet::new());
    let (mut cursor, mut bytes): (Option<String>, usize) = (None, 0);
    loop {
        let params = &|params: ObjectWriter| params.string_if("cursor", cursor.as_deref());
        let exchange = Exchange { method: "tools/list", params, limit: MAX_PAGE_BYTES, call: None };
        let outcome =
            net::within(link.endpoint.provider.timeout, exchange.run(link, &read_page)).await?;
        let page = match outcome {
            Outcome::Answered(page) => page,
            Outcome::Doubtful(page) => page?,
            Outcome::NeedsHandshake(status) => return Err(Fault::Status(status)),
        };
        let (page, next) = page.ok_or(Fault::Malformed("it is not a list of tools"))?;
        bytes += page.iter().map(|tool| tool.len()).sum::<usize>();
        tools.extend(page);
        match next {
            None => return Ok(tools),
            Some(_) if bytes > MAX_LIST_BYTES => return Err(Fault::TooLarge),
            Some(next) if cursors.len() < MAX_PAGES && cursors.insert(next.clone()) => {
                cursor = Some(next)
            }
            Some(_) => return Err(Fault::Malformed("its pages repeat a cursor or never end")),
        }
    }
}

fn read_page(response: Response) -> Option<(Vec<RawJson>, Option<String>)> {
    let page = response.ok()?;
    let next = page.get("nextCursor").and_then(Json::as_str).map(str::to_owned);
    Some((page.get("tools")?.as_array()?.iter().map(RawJson::from).collect(), next))
}
