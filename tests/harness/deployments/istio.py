"""What Istio makes of the resources in deployments/istio, as far as it touches the filter."""

import json

from harness.bootstrap import connection_manager
from harness.client import Json
from harness.deployments import xds
from harness.deployments.resources import Resources
from harness.deployments.site import FIREWALL, Site

DEFAULT_RETRY_ON = "connect-failure,refused-stream,unavailable,cancelled,retriable-status-codes"
FAILURE_POLICIES = {"FAIL_CLOSE": "FAIL_CLOSED", "FAIL_OPEN": "FAIL_OPEN", "FAIL_RELOAD": "FAIL_RELOAD"}


def container(resources: Resources) -> Json:
    (proxy,) = resources.spec("Deployment", "mcp-gateway")["template"]["spec"]["containers"]
    return dict(proxy)


def gateway(site: Site, resources: Resources, port: int) -> xds.Proxy:
    service = resources.spec("VirtualService", "mcp")
    routes = [_route(rule, match) for rule in service["http"] for match in rule["match"]]
    filters = [_jwt_authn(site, resources), _wasm(site, resources)]
    listener = xds.listener(port, service["hosts"], routes, filters)
    dispatcher, firewall = _dispatcher_cluster(resources), xds.cluster(_outbound(*FIREWALL.split(":")), FIREWALL)
    for patch in _list_patches(resources, "GATEWAY"):
        value = patch["patch"]["value"]
        match patch["applyTo"]:
            case "CLUSTER":
                assert dispatcher["name"].endswith(f"||{patch['match']['cluster']['service']}")
                dispatcher.update(value)
            case "HTTP_ROUTE":
                for route in routes:
                    route.update(value)
            case "NETWORK_FILTER":
                connection_manager(listener).update(value["typed_config"])
            case kind:
                assert kind == "LISTENER"
                listener.update(value)
    return xds.Proxy(listener, [dispatcher, firewall])


def sidecar(resources: Resources, port: int, dispatcher_port: int) -> xds.Proxy:
    """The dispatcher's own proxy. It reports a lost dispatcher as gRPC `unavailable`, which gateways retry."""
    inbound = xds.cluster("inbound|50051||", f"127.0.0.1:{dispatcher_port}", http2={})
    for patch in _list_patches(resources, "SIDECAR_INBOUND"):
        assert (patch["applyTo"], patch["match"]["cluster"]) == ("CLUSTER", {"portNumber": 50051})
        inbound.update(patch["patch"]["value"])
    retries = {"retry_on": "reset-before-request", "num_retries": 2}
    route = {"match": {"prefix": "/"}, "route": {"cluster": inbound["name"], "timeout": "0s", "retry_policy": retries}}
    return xds.Proxy(xds.listener(port, ["*"], [route], []), [inbound])


def _list_patches(resources: Resources, context: str) -> list[Json]:
    patches = [patch for envoy in resources.all("EnvoyFilter") for patch in envoy["spec"]["configPatches"]]
    assert all(patch["patch"]["operation"] == "MERGE" for patch in patches)
    return [patch for patch in patches if patch["match"]["context"] == context]


def _route(rule: Json, match: Json) -> Json:
    (destination,) = (choice["destination"] for choice in rule["route"])
    cluster = _outbound(destination["host"], destination["port"]["number"])
    action = {"cluster": cluster, "timeout": rule.get("timeout", "0s")}
    if attempts := rule.get("retries", {"attempts": 2})["attempts"]:
        action["retry_policy"] = {"retry_on": DEFAULT_RETRY_ON, "num_retries": attempts}
    return {"match": {"path": match["uri"]["exact"]}, "route": action}


def _dispatcher_cluster(resources: Resources) -> Json:
    service = resources.one("Service", "mcp-service")
    (port,) = service["spec"]["ports"]
    host = "{name}.{namespace}.svc.cluster.local".format(**service["metadata"])
    http2: Json | None = {} if port["appProtocol"] in ("http2", "grpc") else None
    return xds.cluster(_outbound(host, port["port"]), f"{host}:{port['port']}", http2)


def _jwt_authn(site: Site, resources: Resources) -> Json:
    (rule,) = resources.spec("RequestAuthentication")["jwtRules"]
    provider = {
        "issuer": rule["issuer"],
        "audiences": rule["audiences"],
        "forward": rule.get("forwardOriginalToken", False),
        "from_headers": [{"name": at["name"], "value_prefix": at["prefix"]} for at in rule.get("fromHeaders", [])],
        "payload_in_metadata": "payload",
        # istiod fetches the keys, and sends them inline.
        "local_jwks": {"inline_string": json.dumps(site.issuer.jwks)},
    }
    return xds.jwt_authn(provider)


def _wasm(site: Site, resources: Resources) -> Json:
    plugin = resources.spec("WasmPlugin")
    assert "phase" not in plugin, "only the place just before the router is derived"
    variables = [variable["name"] for variable in plugin["vmConfig"]["env"] if variable.get("valueFrom") == "HOST"]
    policy = FAILURE_POLICIES[plugin.get("failStrategy", "FAIL_CLOSE")]
    return xds.wasm(site, "toolshed.toolshed", plugin["pluginConfig"], variables, failure_policy=policy)


def _outbound(host: str, port: int | str) -> str:
    return f"outbound|{port}||{host}"
