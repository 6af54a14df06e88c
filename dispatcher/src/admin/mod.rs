//! The listener for people: approvals, personal credentials and the console. Agents have no way in.

pub(crate) mod access;
mod api;
mod authentication;
mod change;
mod console;
mod instance_file;
mod jwt_verifier;
mod reply;

use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::sync::Arc;

use access::is_first_party;
use authentication::People;
use http::{Request, StatusCode, header};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
pub use instance_file::Note;
use reply::{Rejection, Reply};
use tokio::sync::{Mutex, Semaphore};
use tokio_util::task::AbortOnDropHandle;
use toolshed_config::settings::LinkAddress;
use toolshed_mcp::headers::bearer_token;

use crate::dispatcher::Dispatcher;
use crate::net::listener::Listener;
use crate::setup::SetupError;

/// This listener shares its file descriptors with agents' calls.
const MAX_CONNECTIONS: usize = 256;

/// Serves, and can be found through `state_dir`, until it is dropped.
pub struct Serving {
    _listener: AbortOnDropHandle<()>,
    _note: Option<instance_file::Posted>,
}

struct Admin {
    dispatcher: Arc<Dispatcher>,
    people: People,
    /// Serializes changes when there is no Redis.
    local_change_lock: Mutex<()>,
}

/// `config` is the settings file, by which commands tell this gateway from others.
pub async fn serve(dispatcher: &Arc<Dispatcher>, config: &Path) -> Result<Serving, SetupError> {
    let settings = &dispatcher.settings;
    let people = People::new(settings)?;
    let wanted = settings.admin.listen.unwrap_or(SocketAddr::from((Ipv4Addr::LOCALHOST, 0)));
    let listener = Listener::bind(&LinkAddress::Tcp(wanted))
        .await
        .map_err(|error| SetupError::unusable(format_args!("`admin.listen` ({wanted})"), error))?;
    let address = match listener.address() {
        LinkAddress::Tcp(bound) => *bound,
        LinkAddress::Unix(_) => wanted,
    };
    tracing::info!("administration at http://{address}");
    if settings.is_production() && settings.admin.has_operator(settings.environment) {
        tracing::warn!("no call can be approved until `[admin.approvers]` or `[admin.jwt]` is set");
    }

    let note = Note { address, operator_token: people.operator_token() };
    let posted = note.post(&settings.state_dir, config).inspect_err(|error| {
        if note.operator_token.is_some() {
            tracing::warn!("the operator cannot sign in; name approvers under [admin]: {error}");
        } else if wanted.port() == 0 {
            tracing::warn!("commands will need `--url`, or set `admin.listen`: {error}");
        }
    });
    let admin = Arc::new(Admin {
        dispatcher: dispatcher.clone(),
        people,
        local_change_lock: Mutex::default(),
    });
    let accepting = AbortOnDropHandle::new(tokio::spawn(admin.accept(listener)));
    Ok(Serving { _listener: accepting, _note: posted.ok() })
}

impl Admin {
    async fn accept(self: Arc<Self>, listener: Listener) {
        let room = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        while let Ok(place) = room.clone().acquire_owned().await {
            let (stream, admin) = (TokioIo::new(listener.accept().await), self.clone());
            let service = hyper::service::service_fn(move |request| {
                // A task of its own, so that hanging up cannot part a change from its audit event.
                tokio::spawn(admin.clone().answer(request))
            });
            let mut http = http1::Builder::new();
            let connection = http.timer(TokioTimer::new()).serve_connection(stream, service);
            tokio::spawn(async move { (connection.await, place) });
        }
    }

    async fn answer(self: Arc<Self>, request: Request<Incoming>) -> Reply {
        self.route(request).await.unwrap_or_else(Reply::from)
    }

    async fn route(&self, request: Request<Incoming>) -> Result<Reply, Rejection> {
        let text = |name| request.headers().get(name).map(|v| v.to_str().unwrap_or_default());
        let (host, origin) = (text(header::HOST).unwrap_or_default(), text(header::ORIGIN));
        if !is_first_party(host, origin, self.dispatcher.settings.admin.public_url.as_ref()) {
            let cause =
                "the request is for another host, or from another site; see `admin.public_url`";
            return Err(Rejection::new(StatusCode::FORBIDDEN, cause));
        }
        let token = text(header::AUTHORIZATION).and_then(bearer_token).unwrap_or_default();
        let path: Vec<&str> = request.uri().path().split('/').skip(1).collect();
        let route = match (request.method().as_str(), path.as_slice()) {
            ("GET", [file]) => return console::file(file),
            ("POST", ["api", "sessions"]) => return self.start_session(token),
            (method, ["api", rest @ ..]) => (method, rest),
            _ => return Err(Rejection::no_such_page()),
        };
        let person = self.people.identify(token).await?;
        if let (method @ ("PUT" | "DELETE"), ["credentials", provider]) = route {
            let (provider, is_new) = ((*provider).to_owned(), method == "PUT");
            return self.change_credential(&person, &provider, is_new, request).await;
        }
        person.check_may_review().map_err(Rejection::forbidden)?;
        match route {
            ("GET", ["approvals"]) => self.list().await,
            ("POST", ["approvals", id, decision]) => self.decide(&person, id, decision).await,
            ("POST", ["links"]) => self.make_link(person),
            ("GET", ["console", view]) => self.view(&person, view).await,
            _ => Err(Rejection::no_such_page()),
        }
    }
}
