//! The things that Envoy connects to.

use std::net::IpAddr;
use std::path::Path;

use anyhow::Context;
use serde_json::{Value, json};
use toolshed_config::document::Endpoint;
use toolshed_config::settings::{ClientTls, LinkAddress};
use toolshed_filter::config::DISPATCHER_CLUSTER;

use super::connection_limit::ConnectionLimit;
use super::{extension, typed};

pub(super) const HTTP_OPTIONS: &str = "envoy.extensions.upstreams.http.v3.HttpProtocolOptions";
/// Envoy's default is 1,024. This one must be out of reach of a caller that fills every worker.
const MAX_REQUESTS: u32 = 1 << 20;
pub(super) const STREAM_WINDOW: u32 = 256 * 1024;
const SETTINGS_MAX_FRAME_SIZE: u16 = 5;

/// A call has no timeout in Envoy, so only an unanswered PING ends the calls of a frozen dispatcher.
pub(super) fn dispatcher(address: &LinkAddress) -> Value {
    build_http2_cluster(address, json!({ "interval": "1s", "timeout": "5s" }))
}

/// A `keepalive` of `null` turns PINGs off.
pub(super) fn build_http2_cluster(address: &LinkAddress, keepalive: Value) -> Value {
    let address = match address {
        LinkAddress::Tcp(address) => socket_address(&address.ip().to_string(), address.port()),
        LinkAddress::Unix(path) => json!({ "pipe": { "path": path } }),
    };
    // A client that never reads holds its stream's window, which must stay a sliver of the
    // connection's, as other agents' calls share that.
    let http2 = json!({
        "max_concurrent_streams": 4096,
        "connection_keepalive": keepalive,
        "initial_stream_window_size": STREAM_WINDOW,
        "initial_connection_window_size": i32::MAX,
        // Each frame of a result passes through the filter, and the default is 16 KiB.
        "custom_settings_parameters": [{ "identifier": SETTINGS_MAX_FRAME_SIZE, "value": STREAM_WINDOW }],
    });
    let protocol = json!({ "explicit_http_config": { "http2_protocol_options": http2 } });
    cluster(DISPATCHER_CLUSTER, "STATIC", address, protocol, Value::Null)
}

pub(super) fn service(name: &str, url: &Endpoint, tls: &ClientTls) -> anyhow::Result<Value> {
    let host = url.bare_host();
    let is_address = host.parse::<IpAddr>().is_ok();
    // Common servers close an idle connection after 5 s, and a callout that crossed that would fail.
    let protocol = json!({
        "common_http_protocol_options": { "idle_timeout": "4s" },
        "explicit_http_config": { "http_protocol_options": {} },
    });
    let transport = url.is_https().then(|| upstream_tls(host, is_address, tls)).transpose()?;
    let discovery = if is_address { "STATIC" } else { "LOGICAL_DNS" };
    Ok(cluster(
        name,
        discovery,
        socket_address(host, url.effective_port()),
        protocol,
        transport.into(),
    ))
}

fn cluster(
    name: &str,
    discovery: &str,
    address: Value,
    protocol: Value,
    transport: Value,
) -> Value {
    json!({
        "name": name,
        "type": discovery,
        "dns_lookup_family": (discovery != "STATIC").then_some("ALL"),
        "load_assignment": {
            "cluster_name": name,
            "endpoints": [{ "lb_endpoints": [{ "endpoint": { "address": address } }] }],
        },
        "circuit_breakers": { "thresholds": [{
            "max_connections": ConnectionLimit::from_descriptor_limit().get_cluster_limit(),
            "max_pending_requests": MAX_REQUESTS,
            "max_requests": MAX_REQUESTS,
        }] },
        "typed_extension_protocol_options": { HTTP_OPTIONS: typed(HTTP_OPTIONS, protocol) },
        "transport_socket": transport,
    })
}

/// Envoy verifies nothing unless it is given both the roots and the name.
fn upstream_tls(host: &str, is_address: bool, tls: &ClientTls) -> anyhow::Result<Value> {
    let roots =
        tls.ca_file.as_deref().map(Path::to_owned).or_else(|| openssl_probe::probe().cert_file);
    let roots =
        roots.with_context(|| format!("no system roots were found; name a CA file for {host}"))?;
    let identity = tls.cert_file.as_ref().zip(tls.key_file.as_ref());
    Ok(extension(
        "envoy.transport_sockets.tls",
        "envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext",
        json!({
            "sni": (!is_address).then_some(host),
            "common_tls_context": {
                "tls_params": { "tls_maximum_protocol_version": "TLSv1_3" },
                "tls_certificates": identity.map(|(cert, key)| [certificate(cert, key)]),
                "validation_context": {
                    "trusted_ca": { "filename": roots },
                    "match_typed_subject_alt_names": [{
                        "san_type": if is_address { "IP_ADDRESS" } else { "DNS" },
                        "matcher": { "exact": host },
                    }],
                },
            },
        }),
    ))
}

pub(super) fn certificate(cert_file: &Path, key_file: &Path) -> Value {
    json!({ "certificate_chain": { "filename": cert_file }, "private_key": { "filename": key_file } })
}

pub(super) fn socket_address(host: &str, port: u16) -> Value {
    json!({ "socket_address": { "address": host, "port_value": port } })
}
