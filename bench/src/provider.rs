//! A provider that echoes its arguments, on loopback.
//!
//! | Path | Is |
//! |---|---|
//! | `/mcp/NAME`, `/sse/NAME` | An MCP server that lists `FOLDER/NAME.json`, replying in JSON or SSE |
//! | `/session/NAME` | The same, with a session id for each `initialize` and a silent stream for each `GET` |
//! | `/rest` | An HTTP service |
//! | `/hang` | One that never answers |
//! | `/inspect` | A firewall that allows everything |

use std::collections::HashMap;
use std::convert::Infallible;
use std::path::Path;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::Poll;

use anyhow::Context;
use bytes::Bytes;
use http_body_util::{BodyExt, Either, Full};
use hyper::body::{Body, Frame, Incoming};
use hyper::{Method, Request, Response};
use hyper_util::rt::TokioIo;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::net::TcpListener;

const JSON: &str = "application/json";

type Lists = HashMap<String, String>;
type Reply = Response<Either<Full<Bytes>, SilentBody>>;

/// A body that never has data, and never ends.
struct SilentBody;

#[derive(Deserialize)]
struct Message<'a> {
    #[serde(borrow)]
    id: Option<&'a RawValue>,
    method: String,
    #[serde(borrow, default)]
    params: Params<'a>,
}

#[derive(Default, Deserialize)]
struct Params<'a> {
    #[serde(borrow)]
    arguments: Option<&'a RawValue>,
}

pub(crate) async fn serve(folder: &Path) -> anyhow::Result<()> {
    let mut lists = Lists::new();
    for entry in std::fs::read_dir(folder)? {
        let path = entry?.path();
        let name = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        lists.insert(name, std::fs::read_to_string(path)?);
    }
    let (lists, listener) = (Arc::new(lists), TcpListener::bind("127.0.0.1:0").await?);
    println!("ready http://{}", listener.local_addr()?);
    loop {
        let ((stream, _), lists) = (listener.accept().await?, lists.clone());
        stream.set_nodelay(true)?;
        let service = hyper::service::service_fn(move |request| answer(request, lists.clone()));
        tokio::spawn(
            hyper::server::conn::http1::Builder::new()
                .serve_connection(TokioIo::new(stream), service),
        );
    }
}

async fn answer(request: Request<Incoming>, lists: Arc<Lists>) -> anyhow::Result<Reply> {
    let (head, body) = request.into_parts();
    let body = body.collect().await?.to_bytes();
    let mut path = head.uri.path().split('/').skip(1);
    let style = path.next();
    if style == Some("session") && head.method == Method::GET {
        return open_silent_stream();
    }
    match style.filter(|_| head.method == Method::POST) {
        Some("rest") => reply(200, JSON, body),
        Some("inspect") => reply(200, JSON, r#"{"decision":"allow"}"#),
        Some("hang") => std::future::pending().await,
        Some(style @ ("mcp" | "session" | "sse")) => {
            let list = path.next().and_then(|name| lists.get(name)).context("no such list")?;
            let message: Message = serde_json::from_slice(&body)?;
            let opens_session = style == "session" && message.method == "initialize";
            match respond(message, list)? {
                None => reply(202, JSON, ""),
                Some(response) if opens_session => reply(200, JSON, response).map(add_session_id),
                Some(response) if style != "sse" => reply(200, JSON, response),
                Some(response) => {
                    reply(200, "text/event-stream", format!("event: message\ndata: {response}\n\n"))
                }
            }
        }
        _ => reply(405, JSON, ""),
    }
}

fn respond(message: Message, list: &str) -> anyhow::Result<Option<String>> {
    const INITIALIZED: &str = concat!(
        r#""result":{"protocolVersion":"2025-11-25","capabilities":{"tools":{}},"#,
        r#""serverInfo":{"name":"echo","version":"1"}}"#
    );
    let Some(id) = message.id else { return Ok(None) };
    let outcome = match message.method.as_str() {
        "tools/call" => {
            let text = serde_json::to_string(message.params.arguments.map_or("{}", RawValue::get))?;
            format!(r#""result":{{"content":[{{"type":"text","text":{text}}}],"isError":false}}"#)
        }
        "tools/list" => format!(r#""result":{{"tools":{list}}}"#),
        "initialize" => INITIALIZED.into(),
        "ping" => r#""result":{}"#.into(),
        _ => r#""error":{"code":-32601,"message":"Method not found"}"#.into(),
    };
    Ok(Some(format!(r#"{{"jsonrpc":"2.0","id":{id},{outcome}}}"#)))
}

fn reply(status: u16, media_type: &str, body: impl Into<Bytes>) -> anyhow::Result<Reply> {
    Ok(Response::builder()
        .status(status)
        .header("content-type", media_type)
        .body(Either::Left(Full::new(body.into())))?)
}

fn add_session_id(mut reply: Reply) -> Reply {
    static NEXT_ID: AtomicU64 = AtomicU64::new(u64::MAX / 2);
    reply.headers_mut().insert("mcp-session-id", NEXT_ID.fetch_add(1, Ordering::Relaxed).into());
    reply
}

fn open_silent_stream() -> anyhow::Result<Reply> {
    Ok(reply(200, "text/event-stream", "")?.map(|_| Either::Right(SilentBody)))
}

impl Body for SilentBody {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        self: Pin<&mut Self>,
        _: &mut std::task::Context,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        Poll::Pending
    }
}
