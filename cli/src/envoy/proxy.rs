//! Envoy's configuration for `toolshed run`. It decides nothing: the gate names each request's lane.
//!
//! ```text
//! agent ─► proxy ─┬─► inspect (ends CONNECT and TLS) ─┬─► server-NAME: the filter ─► its dispatcher
//!                 │   (plain HTTP needs no such step) └─► relay
//!                 └─► direct, or a corporate proxy
//! ```

use std::path::Path;

use serde_json::{Value, json};
use toolshed_agent_proxy::proxy::{LANE_HEADER, Lane, ORIGIN_HEADER, Plan};
use toolshed_config::document::Endpoint;
use toolshed_config::settings::{ClientTls, LinkAddress};
use toolshed_dispatcher::net::CorporateProxy;
use toolshed_filter::config::Config;

use super::bootstrap::{build_tls_inspector, router, wasm_filter};
use super::clusters::{self, HTTP_OPTIONS, socket_address};
use super::{RunFolder, drop_nulls, extension, merged, typed};

const GATE: &str = "gate";
const LEAF: &str = "leaf";
/// The filter state in which a tunnel remembers what it was opened to.
const TARGET: &str = "toolshed.target";
/// Above the filter's limit on a request, which it must buffer.
const BUFFER_BYTES: usize = 8 << 20;

/// The content of `leaf_file`: the certificate for the profile's hosts and its key, both given as PEM.
pub(crate) fn leaf_secret(certificate: &str, key: &str) -> Value {
    let pair = json!({
        "certificate_chain": { "inline_string": certificate },
        "private_key": { "inline_string": key },
    });
    let secret = json!({ "name": LEAF, "tls_certificate": pair });
    json!({ "resources": [typed("envoy.extensions.transport_sockets.tls.v3.Secret", secret)] })
}

pub(crate) fn proxy_bootstrap(
    plan: &Plan,
    folder: &RunFolder,
    leaf_file: &Path,
) -> anyhow::Result<Value> {
    // With no PINGs, since Ctrl-Z stops the dispatcher and not Envoy, and calls must outlast that.
    let ours = |name: &str, socket| {
        renamed(name, clusters::build_http2_cluster(&LinkAddress::Unix(socket), Value::Null))
    };
    let mut clusters = vec![
        ours(GATE, plan.sockets.gate()),
        ours(&Lane::Relay.to_string(), plan.sockets.relay()),
        internal_cluster(Lane::Inspect),
        direct_cluster(),
    ];
    let (mut listeners, mut inner_routes) = (Vec::new(), Vec::new());
    for (position, server) in plan.local_servers().enumerate() {
        let (lane, mut plugin) = (Lane::Server(&server.name), Config::from(&plan.settings));
        plugin.dispatcher.cluster = format!("dispatcher-{}", server.name);
        clusters.push(ours(&plugin.dispatcher.cluster, plan.sockets.server(position)));
        clusters.push(internal_cluster(lane));
        listeners.push(filter_listener(lane, &plugin, folder)?);
        let rewrite = json!({ "pattern": { "regex": "^.+$" }, "substitution": plugin.path });
        inner_routes.push(route(
            lane,
            json!({ "host_rewrite_literal": "localhost", "regex_rewrite": rewrite }),
        ));
    }
    inner_routes.push(route(Lane::Relay, json!({})));

    let mut outer_routes = vec![tunnel(Lane::Direct, json!({})), route(Lane::Direct, json!({}))];
    for scheme in ["http", "https"] {
        let Some(proxy) = CorporateProxy::for_scheme(scheme)? else { continue };
        let lane = Lane::Proxy(scheme);
        clusters.push(corporate_cluster(lane, &proxy.url)?);
        outer_routes.push(if scheme == "http" {
            route(lane, json!({}))
        } else {
            tunnel(lane, Value::Null)
        });
    }
    outer_routes.push(tunnel(Lane::Inspect, json!({})));
    outer_routes.extend(inner_routes.clone());
    listeners
        .splice(..0, [proxy_listener(&outer_routes), inspect_listener(&inner_routes, leaf_file)]);

    let mut bootstrap = json!({
        "node": { "id": "run", "cluster": "run" },
        "admin": { "address": { "pipe": { "path": folder.admin_socket() } } },
        "bootstrap_extensions": [extension(
            "envoy.bootstrap.internal_listener",
            "envoy.extensions.bootstrap.internal_listener.v3.InternalListener",
            json!({}),
        )],
        "typed_dns_resolver_config": system_resolver(),
        "static_resources": { "listeners": listeners, "clusters": clusters },
    });
    drop_nulls(&mut bootstrap);
    Ok(bootstrap)
}

fn proxy_listener(routes: &[Value]) -> Value {
    let remember_target = http_filter(
        "set_filter_state",
        "Config",
        json!({ "on_request_headers": [{
            "object_key": TARGET,
            "factory_key": "envoy.string",
            "format_string": { "text_format_source": { "inline_string": "%REQ(:AUTHORITY)%" } },
            "shared_with_upstream": "ONCE",
        }] }),
    );
    let resolve = http_filter("dynamic_forward_proxy", "FilterConfig", dns_cache());
    let filters = [mark_origin(None), ask_gate(), remember_target, resolve, router()];
    let options = json!({
        "upgrade_configs": [{ "upgrade_type": "CONNECT" }],
        // Some libraries still send CONNECT as HTTP/1.0.
        "http_protocol_options": { "accept_http_10": true, "allow_absolute_url": true },
    });
    json!({
        "name": "proxy",
        "address": socket_address("127.0.0.1", 0),
        "enable_reuse_port": false,
        "filter_chains": [{ "filters": [manager(routes, &filters, options)] }],
    })
}

/// Node tunnels plain HTTP as well, so a tunnel may or may not hold TLS.
fn inspect_listener(routes: &[Value], leaf_file: &Path) -> Value {
    let chain = |scheme, protocol, transport: Value| {
        let filters = [mark_origin(Some(scheme)), ask_gate(), router()];
        json!({
            "filter_chain_match": { "transport_protocol": protocol },
            "transport_socket": transport,
            "filters": [manager(routes, &filters, json!({}))],
        })
    };
    let tls = extension(
        "envoy.transport_sockets.tls",
        "envoy.extensions.transport_sockets.tls.v3.DownstreamTlsContext",
        json!({ "common_tls_context": {
            // Over HTTP/2, curl loses a refusal that comes before it has sent its body.
            "alpn_protocols": ["http/1.1"],
            "tls_certificate_sds_secret_configs": [{
                "name": LEAF,
                "sds_config": { "path_config_source": { "path": leaf_file } },
            }],
        } }),
    );
    json!({
        "name": Lane::Inspect.to_string(),
        "internal_listener": {},
        "listener_filters": [build_tls_inspector()],
        "filter_chains": [chain("https", "tls", tls), chain("http", "raw_buffer", Value::Null)],
    })
}

fn filter_listener(lane: Lane, plugin: &Config, folder: &RunFolder) -> anyhow::Result<Value> {
    let action = json!({ "cluster": plugin.dispatcher.cluster, "timeout": "0s" });
    let routes = [json!({ "match": { "path": plugin.path }, "route": action })];
    let filters = [wasm_filter(plugin, &folder.module())?, router()];
    Ok(json!({
        "name": lane.to_string(),
        "internal_listener": {},
        "per_connection_buffer_limit_bytes": BUFFER_BYTES,
        "filter_chains": [{ "filters": [manager(&routes, &filters, json!({}))] }],
    }))
}

fn manager(routes: &[Value], filters: &[Value], options: Value) -> Value {
    let common = json!({
        "stat_prefix": "run",
        "generate_request_id": false,
        "server_header_transformation": "PASS_THROUGH",
        "stream_idle_timeout": "0s",
        "route_config": {
            "request_headers_to_remove": [LANE_HEADER, "x-forwarded-proto"],
            "virtual_hosts": [{ "name": "run", "domains": ["*"], "routes": routes }],
        },
        "http_filters": filters,
    });
    extension(
        "envoy.filters.network.http_connection_manager",
        "envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager",
        merged(common, options),
    )
}

/// Tells the gate which tunnel a request came through. The agent's word on that, or on its lane, is dropped.
fn mark_origin(scheme: Option<&str>) -> Value {
    let origin = scheme.map(|scheme| {
        let value = format!("{scheme}://%FILTER_STATE({TARGET}:PLAIN)%");
        json!({ "append": { "header": { "key": ORIGIN_HEADER, "value": value } } })
    });
    let mutations = json!([{ "remove": LANE_HEADER }, { "remove": ORIGIN_HEADER }, origin]);
    http_filter(
        "header_mutation",
        "HeaderMutation",
        json!({ "mutations": { "request_mutations": mutations } }),
    )
}

fn ask_gate() -> Value {
    let config = json!({
        "transport_api_version": "V3",
        // The gate may first have to list a server's tools.
        "grpc_service": { "envoy_grpc": { "cluster_name": GATE }, "timeout": "90s" },
        "clear_route_cache": true,
    });
    http_filter("ext_authz", "ExtAuthz", config)
}

fn http_filter(name: &str, kind: &str, config: Value) -> Value {
    let kind = format!("envoy.extensions.filters.http.{name}.v3.{kind}");
    extension(&format!("envoy.filters.http.{name}"), &kind, config)
}

fn route(lane: Lane, action: Value) -> Value {
    lane_route(lane, json!({ "prefix": "/" }), action)
}

/// With `connect_config`, Envoy ends the CONNECT; without, it passes it on.
fn tunnel(lane: Lane, connect_config: Value) -> Value {
    let upgrade = json!({ "upgrade_type": "CONNECT", "connect_config": connect_config });
    lane_route(lane, json!({ "connect_matcher": {} }), json!({ "upgrade_configs": [upgrade] }))
}

fn lane_route(lane: Lane, matching: Value, action: Value) -> Value {
    let name = lane.to_string();
    // Envoy asks the gate only about a request that has a route, so these two take any.
    let is_last_resort = matches!(lane, Lane::Inspect | Lane::Relay);
    let header = (!is_last_resort)
        .then(|| json!([{ "name": LANE_HEADER, "string_match": { "exact": name } }]));
    json!({
        "match": merged(matching, json!({ "headers": header })),
        "route": merged(action, json!({ "cluster": name, "timeout": "0s" })),
    })
}

/// The way to the internal listener of the same name.
fn internal_cluster(lane: Lane) -> Value {
    let name = lane.to_string();
    let address = json!({ "envoy_internal_address": { "server_listener_name": name } });
    let raw = extension(
        "envoy.transport_sockets.raw_buffer",
        "envoy.extensions.transport_sockets.raw_buffer.v3.RawBuffer",
        json!({}),
    );
    json!({
        "name": name,
        "load_assignment": { "cluster_name": name, "endpoints": [{ "lb_endpoints": [{ "endpoint": { "address": address } }] }] },
        "transport_socket": extension(
            "envoy.transport_sockets.internal_upstream",
            "envoy.extensions.transport_sockets.internal_upstream.v3.InternalUpstreamTransport",
            json!({ "transport_socket": raw }),
        ),
    })
}

fn direct_cluster() -> Value {
    json!({
        "name": Lane::Direct.to_string(),
        "lb_policy": "CLUSTER_PROVIDED",
        "cluster_type": extension(
            "envoy.clusters.dynamic_forward_proxy",
            "envoy.extensions.clusters.dynamic_forward_proxy.v3.ClusterConfig",
            dns_cache(),
        ),
    })
}

fn corporate_cluster(lane: Lane, url: &Endpoint) -> anyhow::Result<Value> {
    let cluster = clusters::service(&lane.to_string(), url, &ClientTls::default())?;
    let http1 = json!({ "http_protocol_options": { "send_fully_qualified_url": true } });
    let options = typed(HTTP_OPTIONS, json!({ "explicit_http_config": http1 }));
    Ok(merged(cluster, json!({ "typed_extension_protocol_options": { HTTP_OPTIONS: options } })))
}

fn dns_cache() -> Value {
    json!({ "dns_cache_config": {
        "name": "run",
        "dns_lookup_family": "ALL",
        "typed_dns_resolver_config": system_resolver(),
    } })
}

/// Names must mean what they would to the agent, on a VPN too.
fn system_resolver() -> Value {
    extension(
        "envoy.network.dns_resolver.getaddrinfo",
        "envoy.extensions.network.dns_resolver.getaddrinfo.v3.GetAddrInfoDnsResolverConfig",
        json!({}),
    )
}

fn renamed(name: &str, cluster: Value) -> Value {
    merged(cluster, json!({ "name": name }))
}
