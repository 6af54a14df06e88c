//! The adapter for plain HTTP services.

use http::{HeaderValue, Uri, header};
use toolshed_policy::output::Output;
use toolshed_policy::refusal::Refusal;
use toolshed_registry::rest::RestRequest;

use super::{Invocation, Upstream};
use crate::net::{self, Fault};

const ACCEPT: HeaderValue = HeaderValue::from_static("application/json, */*;q=0.5");

pub(super) async fn call<T>(
    upstream: &Upstream,
    method: &str,
    RestRequest { path_and_query, body }: RestRequest,
    invocation: &Invocation<'_>,
    render: &impl Fn(Output) -> T,
) -> Result<Result<T, Refusal>, Fault> {
    let mut uri = upstream.endpoint.clone().into_parts();
    uri.path_and_query = Some(path_and_query.try_into().or(Err(Fault::Unsendable))?);
    let uri = Uri::from_parts(uri).or(Err(Fault::Unsendable))?;
    let mut headers = upstream.headers_for(invocation.credential);
    headers.entry(header::ACCEPT).or_insert(ACCEPT);
    headers.extend(body.as_ref().map(|_| (header::CONTENT_TYPE, net::JSON)));
    let request = invocation.label(net::request(method, uri, headers));

    let response =
        invocation.attempt.send(&upstream.client, request, body.unwrap_or_default()).await?;
    let (status, media_type) = (response.status().as_u16(), net::media_type_of(&response));
    invocation.credential.note_status(status);
    // A redirect is never followed, and these errors come from a proxy rather than from the tool.
    if matches!(status, 300..=399 | 502..=504) {
        return Err(Fault::Status(status));
    }
    let body = net::read(response, invocation.tool.max_output_bytes).await?;
    Ok(invocation.scrubber().http_reply(status, &media_type, &body).map(render))
}
