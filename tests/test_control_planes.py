"""The Envoy configuration that Istio and Envoy Gateway would produce from the shipped resources, in real Envoy.

Beside it, on the `untuned` port, runs what they would produce without the settings that override their defaults.
"""

import copy
import json
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from harness import Client, Reply, eventually, free_port
from harness.bootstrap import connection_manager
from harness.deployments import envoy_gateway, istio, xds
from harness.deployments.pod import Pod, environment
from harness.deployments.relay import relay
from harness.deployments.resources import Resources, render
from harness.deployments.site import AGENT, DISPATCHER, Site

PLANES = {"istio": istio, "envoy-gateway": envoy_gateway}


def untune(resources):
    kept = Resources(r for r in copy.deepcopy(resources) if r["kind"] not in ("EnvoyFilter", "ClientTrafficPolicy"))
    for service in kept.all("VirtualService"):
        del service["spec"]["http"][0]["retries"]
    for policy in kept.all("EnvoyPatchPolicy"):
        patches = policy["spec"]["jsonPatches"]
        patches[:] = [patch for patch in patches if not patch["type"].endswith(".RouteConfiguration")]
    return kept


@pytest.fixture(scope="module", params=PLANES)
def mesh(request):
    plane, resources = PLANES[request.param], render(request.param)
    with Site() as site:
        Pod(site, resources, "StatefulSet", "redis")
        dispatcher = Pod(site, resources, "Deployment", "mcp-service").processes["dispatcher"]
        link = site.enter_context(relay(site.ports[50051]))
        ports = {"shipped": free_port(), "untuned": free_port()}
        proxy = plane.gateway(site, resources, ports["shipped"])
        listeners = [proxy.listener, plane.gateway(site, untune(resources), ports["untuned"]).listener]
        site.services[DISPATCHER] = free_port() if plane is istio else link.port
        if plane is istio:
            sidecar = istio.sidecar(resources, site.services[DISPATCHER], link.port)
            listeners.append(sidecar.listener)
            proxy.clusters += sidecar.clusters
        envoy = xds.start_envoy(site, listeners, proxy.clusters, environment(site, plane.container(resources)))

        valid = site.issuer.token(AGENT)

        def connect(port="shipped", token=valid, **options):
            return site.enter_context(Client(f"http://127.0.0.1:{ports[port]}/mcp", token, **options))

        for client in map(connect, ports):
            envoy.wait_until(lambda client=client: client.rpc("tools/list").is_success)
        yield SimpleNamespace(
            plane=plane, resources=resources, site=site, link=link, dispatcher=dispatcher, proxy=proxy, connect=connect
        )


@pytest.fixture
def operations(mesh):
    mesh.site.operations.reset()
    return mesh.site.operations


def test_the_verified_agents_call_is_inspected_and_served(mesh):
    assert mesh.connect().call("service_status", {"service": "wiki"}).structured["target"] == "/services/wiki"
    ingress = mesh.site.firewall.requests[-2].json
    assert (ingress["direction"], ingress["agent"]) == ("ingress", AGENT)


def test_other_callers_are_refused(mesh):
    anonymous = mesh.connect(token=None).rpc("tools/list")
    assert anonymous.status_code == 401
    assert "resource_metadata=" in anonymous.headers["WWW-Authenticate"]
    for claims in ({"aud": "another-service"}, {"exp": 1}, {"exp": None}, {"client_id": None}):
        token = mesh.site.issuer.token(AGENT, **claims)
        assert mesh.connect(token=token).rpc("tools/list").status_code in (401, 403), claims
    assert mesh.connect(token=mesh.site.issuer.token("stranger")).list_tools().keys().isdisjoint({"service_status"})


def test_the_route_serves_the_login_metadata(mesh):
    client = mesh.connect(token=None)
    metadata = client.http.get(client.url.replace("/mcp", "/.well-known/oauth-protected-resource/mcp"))
    assert metadata.json()["authorization_servers"] == [mesh.site.issuer.url]


@pytest.mark.parametrize("http2", [False, True])
def test_a_request_near_the_limit_fits_the_buffer(mesh, operations, http2):
    operations.on("/notes", lambda request: Reply.json({"length": len(request.json["text"])}))
    result = mesh.connect(http2=http2).call("incident_note", {"text": "x" * 4_000_000})
    assert result.structured == {"length": 4_000_000}


def test_the_default_buffer_would_not_do(mesh):
    text = "x" * (1_200_000 if mesh.plane is istio else 100_000)
    call = {"name": "incident_note", "arguments": {"text": text}}
    assert mesh.connect("untuned").rpc("tools/call", call).status_code == 413


def test_the_filters_own_replies_end_no_other_call(mesh, operations):
    """Headers have left when the filter replies, so each reply resets a stream on the shared connection."""
    release = threading.Event()
    operations.on("/notes", lambda request: release.wait(60) and Reply.json({"saved": True}))
    client = mesh.connect()
    with ThreadPoolExecutor(9) as pool:
        call = pool.submit(client.call, "incident_note", {"text": "slow"})
        eventually(lambda: operations.calls("/notes"))
        assert all(pool.map(lambda _: client.list_tools(), range(200)))
        release.set()
        assert call.result().structured == {"saved": True}


def writes_when_the_dispatcher_is_lost(mesh, operations, client):
    def write(request):
        if len(operations.calls("/notes")) == 1:
            mesh.link.cut()
        return Reply.json({})

    operations.reset()
    operations.on("/notes", write)
    result = client.call("incident_note", {"text": "once"})
    return len(operations.calls("/notes")), result.reason


def test_a_write_never_runs_twice(mesh, operations):
    asking = {"x-envoy-retry-on": "5xx,reset", "x-envoy-retry-grpc-on": "unavailable", "x-envoy-max-retries": "3"}
    client = mesh.connect(headers=asking)
    assert writes_when_the_dispatcher_is_lost(mesh, operations, client) == (1, "gateway_unavailable")
    with_defaults, _ = writes_when_the_dispatcher_is_lost(mesh, operations, mesh.connect("untuned"))
    assert with_defaults == (2 if mesh.plane is istio else 1)


def test_a_call_to_a_frozen_dispatcher_ends(mesh):
    client = mesh.connect()
    assert client.call("service_status", {"service": "wiki"}).ok
    mesh.dispatcher.child.send_signal(signal.SIGSTOP)
    try:
        assert client.call("service_status", {"service": "wiki"}).reason == "gateway_unavailable"
    finally:
        mesh.dispatcher.child.send_signal(signal.SIGCONT)


def test_the_route_has_no_timeout_and_the_module_reloads_after_a_trap(mesh):
    manager = connection_manager(mesh.proxy.listener)
    assert {route["route"]["timeout"] for route in manager["route_config"]["virtual_hosts"][0]["routes"]} == {"0s"}
    assert manager["http_filters"][1]["typed_config"]["config"]["failure_policy"] == "FAIL_RELOAD"


def test_the_secret_is_in_no_configuration_and_the_dispatcher_serves_nobody_without_it(mesh):
    assert mesh.site.secrets["filter-secret"] not in (mesh.site.folder / "derived.json").read_text()
    assert "filter-secret" in json.dumps(mesh.plane.container(mesh.resources))
    with Client(f"http://127.0.0.1:{mesh.site.ports[50051]}/mcp", mesh.site.issuer.token(AGENT)) as neighbour:
        assert neighbour.rpc("tools/list").status_code == 403
