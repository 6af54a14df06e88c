//! Envoy's configuration, made from the settings: `jwt_authn`, then the filter, then the router.

use std::path::Path;
use std::time::Duration;

use serde_json::{Value, json};
use toolshed_config::document::Seconds;
use toolshed_config::settings::{
    ClientTls, Identity, Jwt, LinkAddress, ListenerTls, Local, Settings,
};
use toolshed_filter::config::{
    Config, DISPATCHER_CLUSTER, FAILURE_KEY, FIREWALL_CLUSTER, OPA_CLUSTER, PAYLOAD_KEY,
};
use toolshed_filter::link::SECRET_ENV;
use toolshed_registry::model::MAX_TIMEOUT;

use super::clusters::{self, STREAM_WINDOW, socket_address};
use super::connection_limit::ConnectionLimit;
use super::{drop_nulls, extension, merged, seconds};
use crate::local_key::LocalKey;

const JWKS_CLUSTER: &str = "toolshed-jwks";
/// Envoy's own 413 names no limit, so its buffer must outlast the filter's check by one read.
const BUFFER_SLACK_BYTES: usize = 1 << 20;

/// What joins Envoy to the rest, and is not in the settings.
pub(crate) struct Wiring<'a> {
    pub(crate) module: &'a Path,
    pub(crate) dispatcher: &'a LinkAddress,
    pub(crate) admin_socket: Option<&'a Path>,
}

pub(crate) fn bootstrap(settings: &Settings, wiring: &Wiring) -> anyhow::Result<Value> {
    let plugin = Config::from(settings);
    let mut clusters = vec![clusters::dispatcher(wiring.dispatcher)];
    if let Some(url) = plugin.firewall.as_ref().and(settings.firewall.url.as_ref()) {
        clusters.push(clusters::service(FIREWALL_CLUSTER, url, &settings.firewall.tls)?);
    }
    if let Some(opa) = &settings.opa {
        clusters.push(clusters::service(OPA_CLUSTER, &opa.url, &opa.tls)?);
    }
    let authentication = match &settings.identity {
        Identity::Local(_) => {
            let keys = local_keys(&LocalKey::open(&settings.state_dir)?.jwks_file);
            jwt_authn(Local::ISSUER, Local::AUDIENCE, keys)
        }
        Identity::Jwt(jwt) => jwt_authn(&jwt.issuer, &jwt.audience, jwt_keys(jwt, &mut clusters)?),
        Identity::Mtls(_) | Identity::TrustedHeaders(_) => Value::Null,
    };
    let filters = [authentication, wasm_filter(&plugin, wiring.module)?, router()];
    let connection_limit = ConnectionLimit::from_descriptor_limit();
    let mut bootstrap = json!({
        "admin": wiring.admin_socket.map(|path| json!({ "address": { "pipe": { "path": path } } })),
        "static_resources": { "listeners": [listener(settings, &filters, connection_limit)], "clusters": clusters },
        "overload_manager": connection_limit.build_overload_manager(),
    });
    drop_nulls(&mut bootstrap);
    Ok(bootstrap)
}

fn listener(
    settings: &Settings,
    http_filters: &[Value],
    connection_limit: ConnectionLimit,
) -> Value {
    let (path, write_timeout) =
        (&settings.route.path, settings.results.write_timeout_ms.duration());
    // The provider's timeout governs a call, and a retry could repeat a write.
    let route = |path: &str| {
        json!({
            "match": { "path": path },
            "route": { "cluster": DISPATCHER_CLUSTER, "timeout": "0s" },
            "request_body_buffer_limit": settings.limits.max_request_bytes + BUFFER_SLACK_BYTES,
        })
    };
    let manager = json!({
        "stat_prefix": "toolshed",
        "use_remote_address": true,
        "skip_xff_append": true,
        "request_headers_timeout": "10s",
        "request_timeout": "30s",
        "stream_flush_timeout": format!("{:.3}s", write_timeout.as_secs_f64()),
        "stream_idle_timeout": seconds(MAX_TIMEOUT + Duration::from_secs(60)),
        "http2_protocol_options": { "initial_stream_window_size": STREAM_WINDOW },
        // Longer than the 60 s for which most load balancers keep a connection, so that they close it.
        "common_http_protocol_options": { "idle_timeout": "75s" },
        "drain_timeout": "2s",
        "route_config": { "virtual_hosts": [{
            "name": "toolshed",
            "domains": ["*"],
            "routes": [route(path), route(&format!("{path}/"))],
        }] },
        "http_filters": http_filters,
    });
    json!({
        "name": "toolshed",
        "address": socket_address(&settings.listen.ip().to_string(), settings.listen.port()),
        // Otherwise a second gateway on this port would silently take half of the traffic.
        "enable_reuse_port": false,
        // A worker learns that it should stop accepting only between events.
        "max_connections_to_accept_per_socket_event": 16,
        "tcp_backlog_size": connection_limit.get_backlog_size(),
        "socket_options": cfg!(target_os = "linux").then(|| [tcp_user_timeout(write_timeout)]),
        "connection_balance_config": { "exact_balance": {} },
        // With the stream window, this is how much of a reply Envoy takes before it waits for the client.
        "per_connection_buffer_limit_bytes": STREAM_WINDOW,
        // The inspector is here for its timeout, which closes a connection that sends nothing.
        "listener_filters": [build_tls_inspector()],
        "listener_filters_timeout": "5s",
        "filter_chains": [{
            "transport_socket_connect_timeout": settings.tls.as_ref().map(|_| "10s"),
            "transport_socket": settings.tls.as_ref().map(downstream_tls),
            "filters": [extension(
                "envoy.filters.network.http_connection_manager",
                "envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager",
                manager,
            )],
        }],
    })
}

pub(super) fn build_tls_inspector() -> Value {
    extension(
        "envoy.filters.listener.tls_inspector",
        "envoy.extensions.filters.listener.tls_inspector.v3.TlsInspector",
        json!({}),
    )
}

/// Closes the connection of a client that has stopped reading, and so frees Envoy's buffer for it.
fn tcp_user_timeout(timeout: Duration) -> Value {
    let millis = timeout.as_millis() as u64;
    json!({ "description": "TCP_USER_TIMEOUT", "level": 6, "name": 18, "int_value": millis, "state": "STATE_LISTENING" })
}

fn downstream_tls(tls: &ListenerTls) -> Value {
    let authority = tls.client_ca_file.as_deref();
    extension(
        "envoy.transport_sockets.tls",
        "envoy.extensions.transport_sockets.tls.v3.DownstreamTlsContext",
        json!({
            "require_client_certificate": authority.is_some(),
            "common_tls_context": {
                "alpn_protocols": ["h2", "http/1.1"],
                "tls_certificates": [clusters::certificate(&tls.cert_file, &tls.key_file)],
                "validation_context": authority.map(|file| json!({ "trusted_ca": { "filename": file } })),
            },
        }),
    )
}

/// Envoy verifies and the filter refuses, so that every 401 says where to log in and logs its cause.
fn jwt_authn(issuer: &str, audience: &str, keys: Value) -> Value {
    let common = json!({
        "issuer": issuer,
        "audiences": [audience],
        "require_expiration": true,
        "from_headers": (["Bearer ", "bearer "].map(|scheme| json!({ "name": "Authorization", "value_prefix": scheme }))),
        "forward": true,
        "payload_in_metadata": PAYLOAD_KEY,
        "failed_status_in_metadata": FAILURE_KEY,
    });
    let requirements = json!([{ "provider_name": "toolshed" }, { "allow_missing_or_failed": {} }]);
    extension(
        "envoy.filters.http.jwt_authn",
        "envoy.extensions.filters.http.jwt_authn.v3.JwtAuthentication",
        json!({
            "providers": { "toolshed": merged(keys, common) },
            "rules": [{ "match": { "prefix": "/" }, "requires": { "requires_any": { "requirements": requirements } } }],
        }),
    )
}

fn jwt_keys(jwt: &Jwt, clusters: &mut Vec<Value>) -> anyhow::Result<Value> {
    let Some(url) = &jwt.jwks_url else {
        return Ok(jwt.jwks_file.as_deref().map(local_keys).unwrap_or_default());
    };
    let tls = ClientTls { ca_file: jwt.jwks_ca_file.clone(), ..ClientTls::default() };
    clusters.push(clusters::service(JWKS_CLUSTER, url, &tls)?);
    // No token cache here: Envoy's would go on accepting tokens whose key has been withdrawn.
    Ok(json!({ "remote_jwks": {
        "http_uri": { "uri": url.as_str(), "cluster": JWKS_CLUSTER, "timeout": "5s" },
        "cache_duration": seconds(jwt.jwks_refresh_seconds.unwrap_or(Seconds::new(60)).duration()),
        "async_fetch": {},
    } }))
}

fn local_keys(file: &Path) -> Value {
    json!({ "local_jwks": { "filename": file }, "jwt_cache_config": { "jwt_cache_size": 4096 } })
}

pub(super) fn wasm_filter(plugin: &Config, module: &Path) -> anyhow::Result<Value> {
    let variables: Vec<&str> =
        [SECRET_ENV].into_iter().chain(plugin.secret_names().map(|name| &**name)).collect();
    let configuration = json!({ "value": serde_json::to_string(plugin)? });
    Ok(extension(
        "envoy.filters.http.wasm",
        "envoy.extensions.filters.http.wasm.v3.Wasm",
        json!({ "config": {
            "name": "toolshed",
            "failure_policy": "FAIL_RELOAD",
            "allow_on_headers_stop_iteration": plugin.hold_headers,
            "configuration": super::typed("google.protobuf.StringValue", configuration),
            "vm_config": {
                "runtime": "envoy.wasm.runtime.v8",
                "code": { "local": { "filename": module } },
                "environment_variables": { "host_env_keys": variables },
            },
        } }),
    ))
}

pub(super) fn router() -> Value {
    let config = json!({ "suppress_envoy_headers": true, "dynamic_stats": false });
    extension("envoy.filters.http.router", "envoy.extensions.filters.http.router.v3.Router", config)
}
