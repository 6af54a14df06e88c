"""What Envoy Gateway makes of the resources in deployments/envoy-gateway, as far as it touches the filter."""

import re
from urllib.parse import urlsplit

from harness.bootstrap import connection_manager
from harness.client import Json
from harness.deployments import xds
from harness.deployments.resources import Resources
from harness.deployments.site import Site

JWKS_CLUSTER = "jwks"


def container(resources: Resources) -> Json:
    return dict(resources.spec("EnvoyProxy")["provider"]["kubernetes"]["envoyDeployment"]["container"])


def gateway(site: Site, resources: Resources, port: int) -> xds.Proxy:
    http_route, wasm = resources.one("HTTPRoute"), _wasm(site, resources)
    (rule,) = http_route["spec"]["rules"]
    dispatcher = _dispatcher_cluster(resources, "httproute/{namespace}/{name}/rule/0".format(**http_route["metadata"]))
    assert "retry" not in rule | _policy(resources, "BackendTrafficPolicy"), "retries are not derived"
    action = {"cluster": dispatcher["name"], "timeout": rule.get("timeouts", {}).get("request", "15s")}
    enable = {wasm["name"]: xds.typed("envoy.config.route.v3.FilterConfig", config={})}
    routes = [
        {"match": _match(**m["path"]), "route": action, "typed_per_filter_config": enable} for m in rule["matches"]
    ]

    (provider,) = resources.spec("SecurityPolicy")["jwt"]["providers"]
    filters = [_jwt_authn(resources, provider), wasm]
    clients = _policy(resources, "ClientTrafficPolicy")
    listener = xds.listener(
        port, http_route["spec"]["hostnames"], routes, filters, http2_protocol_options=_http2(clients)
    )
    timeouts = clients.get("timeout", {}).get("http", {})
    connection_manager(listener).update(
        request_headers_timeout=timeouts.get("requestHeadersReceivedTimeout", "0s"),
        request_timeout=timeouts.get("requestReceivedTimeout", "0s"),
        common_http_protocol_options={"idle_timeout": timeouts.get("idleTimeout", "3600s")},
    )
    keys = xds.cluster(JWKS_CLUSTER, f"{urlsplit(provider['remoteJWKS']['uri']).hostname}:443")
    proxy = xds.Proxy(listener | _buffer(clients), [dispatcher, keys])
    for patch in resources.spec("EnvoyPatchPolicy")["jsonPatches"]:
        _apply(patch, resources, proxy, filters)
    return proxy


def _match(type: str, value: str) -> Json:
    return {{"Exact": "path", "PathPrefix": "path_separated_prefix"}[type]: value}


def _dispatcher_cluster(resources: Resources, name: str) -> Json:
    ((backend,),) = (rule["backendRefs"] for rule in resources.spec("HTTPRoute")["rules"])
    service, policy = resources.one("Service", backend["name"]), _policy(resources, "BackendTrafficPolicy")
    (port,) = (port for port in service["spec"]["ports"] if port["port"] == backend["port"])
    address = "{name}.{namespace}.svc.cluster.local:{port}".format(port=port["port"], **service["metadata"])
    http2 = _http2(policy) if port["appProtocol"] == "kubernetes.io/h2c" else None
    return xds.cluster(name, address, http2) | _buffer(policy)


def _jwt_authn(resources: Resources, provider: Json) -> Json:
    assert resources.spec("SecurityPolicy")["jwt"]["optional"], "only an optional token is derived"
    places = provider["extractFrom"]["headers"]
    keys = {"http_uri": {"uri": provider["remoteJWKS"]["uri"], "cluster": JWKS_CLUSTER, "timeout": "10s"}}
    return xds.jwt_authn(
        {
            "issuer": provider["issuer"],
            "audiences": provider["audiences"],
            "forward": True,
            "from_headers": [{"name": place["name"], "value_prefix": place["valuePrefix"]} for place in places],
            "payload_in_metadata": provider["name"],
            "remote_jwks": keys | {"async_fetch": {}},
        }
    )


def _wasm(site: Site, resources: Resources) -> Json:
    policy = resources.one("EnvoyExtensionPolicy")
    (wasm,) = policy["spec"]["wasm"]
    name = "envoy.filters.http.wasm/envoyextensionpolicy/{namespace}/{name}/wasm/0".format(**policy["metadata"])
    return xds.wasm(site, name, wasm["config"], wasm["env"]["hostKeys"]) | {"disabled": True}


def _apply(patch: Json, resources: Resources, proxy: xds.Proxy, filters: list[Json]) -> None:
    operation = patch["operation"]
    assert operation["op"] == "add"
    if patch["type"].endswith(".Cluster"):
        proxy.clusters.append(operation["value"])
        return
    owner = resources.one("Gateway")
    assert patch["name"] == "{namespace}/{name}/".format(**owner["metadata"]) + owner["spec"]["listeners"][0]["name"]
    if patch["type"].endswith(".RouteConfiguration"):
        assert operation["jsonPath"] == "..routes[*]"
        for route in connection_manager(proxy.listener)["route_config"]["virtual_hosts"][0]["routes"]:
            route[operation["path"].removeprefix("/")] = operation["value"]
        return
    (name,) = re.findall(r"^\.\.http_filters\[\?\(@\.name=='(.*)'\)\]$", operation["jsonPath"])
    (node,) = (http_filter for http_filter in filters if http_filter["name"] == name)
    _, *parents, key = operation["path"].split("/")
    for parent in parents:
        node = node[parent]
    node[key] = operation["value"]


def _policy(resources: Resources, kind: str) -> Json:
    return next((policy["spec"] for policy in resources.all(kind)), {})


def _buffer(policy: Json) -> Json:
    return {"per_connection_buffer_limit_bytes": _bytes(policy.get("connection", {}).get("bufferLimit", "32Ki"))}


def _http2(policy: Json) -> Json:
    chosen = policy.get("http2", {})
    keepalive = {"connection_keepalive": chosen["connectionKeepalive"]} if "connectionKeepalive" in chosen else {}
    return keepalive | {
        "max_concurrent_streams": chosen.get("maxConcurrentStreams", 100),
        "initial_stream_window_size": _bytes(chosen.get("initialStreamWindowSize", "64Ki")),
        "initial_connection_window_size": _bytes(chosen.get("initialConnectionWindowSize", "1Mi")),
    }


def _bytes(quantity: str) -> int:
    return int(quantity[:-2]) << {"Ki": 10, "Mi": 20, "Gi": 30}[quantity[-2:]]
