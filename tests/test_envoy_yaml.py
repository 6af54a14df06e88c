"""envoy/envoy.yaml is what `toolshed` would generate, and Envoy runs it."""

import re
import shutil
import subprocess

import yaml

from harness import Reply, SplitGateway, registry, rest_provider, rest_tool, toolshed
from scripts import tools

SHIPPED = tools.ROOT / "envoy/envoy.yaml"


def load_portable_part(text):
    """Without the values that follow from this machine's limit on file descriptors."""
    keys = "max_active_downstream_connections|max_connections|tcp_backlog_size|refresh_interval"
    return yaml.safe_load(re.sub(rf"\b({keys}): .*", r"\1: 0", text))


def test_it_is_current_and_envoy_accepts_it_as_it_is(tmp_path):
    shutil.copytree(tools.ROOT / "config", tmp_path / "config")
    (tmp_path / "target").mkdir()
    made = toolshed("envoy-config", "--config=config/toolshed.toml", "--module=target/filter.wasm", cwd=tmp_path)
    assert load_portable_part(SHIPPED.read_text()) == load_portable_part(made.stdout), "run `make envoy-config`"
    subprocess.run([tools.envoy(), "--mode", "validate", "-c", SHIPPED], cwd=tmp_path, check=True)


def test_it_serves_a_call_on_other_ports(provider):
    def use_the_shipped_file(bootstrap):
        text = SHIPPED.read_text()
        for shipped, ours in {
            "8080": gateway.settings["listen"].split(":")[1],
            "50051": gateway.settings["dispatcher"]["listen"].split(":")[1],
            "9100": str(provider.port),
            "config/state": f"{gateway.folder}/state",
            "target/filter.wasm": f"{gateway.folder}/filter.wasm",
        }.items():
            text = re.sub(rf"\b{shipped}\b", ours, text)
        bootstrap.clear()
        bootstrap.update(yaml.safe_load(text))

    provider.on("/inspect", Reply.json({"decision": "allow"}))
    served = registry({"rest": rest_provider(provider.url)}, {"tool": rest_tool("rest", "/tool")})
    gateway = SplitGateway(served, {"firewall": {"url": f"{provider.url}/inspect"}}, patch=use_the_shipped_file)
    with gateway:
        assert gateway.call("tool").structured["target"] == "/tool"
    assert [request.json["direction"] for request in provider.calls("/inspect")] == ["ingress", "egress"]
