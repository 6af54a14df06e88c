"""Replies of a real Kubernetes API server and a real Gitea, and the examples in an OpenAPI document."""

import json
import re
import secrets
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import httpx

from bench.redaction.samples import Sample
from harness.deployments.api_server import api_server
from scripts import tools
from scripts.process import Process, free_port

GITEA_SETTINGS = """
I_AM_BEING_UNSAFE_RUNNING_AS_ROOT = true
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
DISABLE_SSH = true
OFFLINE_MODE = true
[database]
DB_TYPE = sqlite3
[security]
INSTALL_LOCK = true
[cron.update_checker]
ENABLED = false
"""
GITEA_PARAMETERS = {"owner": "tests", "username": "tests", "repo": "sample", "org": "team", "index": "1", "id": "1"}
GITEA_PARAMETERS |= {"branch": "main", "ref": "main", "sha": "main", "filepath": "README.md"}


def read_kubernetes() -> Iterator[Sample]:
    """Every object that a new cluster has, and the description of each API group."""
    with api_server() as server:
        groups = server.http.get("/apis").json()["groups"]
        for prefix in ["/api/v1", *(f"/apis/{group['preferredVersion']['groupVersion']}" for group in groups)]:
            resources = server.http.get(prefix).json()
            yield _create_sample("kubernetes", prefix, resources)
            for resource in resources["resources"]:
                if "list" in resource["verbs"] and resource["name"] != "componentstatuses":
                    path = f"{prefix}/{resource['name']}"
                    for item in server.http.get(path).json()["items"]:
                        yield _create_sample("kubernetes", f"{path}/{item['metadata']['name']}", item)


def read_gitea() -> Iterator[Sample]:
    """Every GET route that succeeds for a user with a repository, an issue and an organization."""
    with tempfile.TemporaryDirectory(prefix="gitea-") as directory:
        port, password, settings = free_port(), secrets.token_hex(16), Path(directory, "app.ini")
        settings.write_text(GITEA_SETTINGS.format(port=port))
        gitea: list[str | Path] = [tools.program("gitea"), "--work-path", directory, "--config", settings]
        account = ["--admin", "--username=tests", f"--password={password}", "--email=tests@example.com"]
        for arguments in (["migrate"], ["admin", "user", "create", *account]):
            subprocess.run([*gitea, *arguments], check=True, capture_output=True)
        process = Process([*gitea, "web"])
        try:
            process.wait_for_port(port)
            url = f"http://127.0.0.1:{port}"
            with httpx.Client(base_url=url, auth=("tests", password), trust_env=False, timeout=60) as http:
                yield from _read_gitea_routes(http)
        finally:
            process.kill()


def _read_gitea_routes(http: httpx.Client) -> Iterator[Sample]:
    http.post("/api/v1/user/repos", json={"name": "sample", "auto_init": True}).raise_for_status()
    http.post("/api/v1/repos/tests/sample/issues", json={"title": "Reset a password"}).raise_for_status()
    http.post("/api/v1/orgs", json={"username": "team"}).raise_for_status()
    for template, operations in http.get("/swagger.v1.json").json()["paths"].items():
        # A runner's registration token is a real secret.
        if "get" in operations and not template.endswith("registration-token"):
            path = re.sub(r"\{(.+?)\}", lambda match: GITEA_PARAMETERS.get(match[1], "1"), template)
            reply = http.get(f"/api/v1{path}")
            if reply.is_success and "json" in reply.headers.get("Content-Type", ""):
                yield _create_sample("gitea", path, reply.json())


def read_openapi_examples(document: Path) -> Iterator[Sample]:
    """Examples whose names start with the same word describe one resource, and form a group."""
    for name, example in json.loads(document.read_text())["components"]["examples"].items():
        yield _create_sample(f"openapi-{name.split('-')[0]}", name, example["value"])


def _create_sample(group: str, name: str, value: object) -> Sample:
    return Sample(group, f"{name}.json", json.dumps(value, indent=2))
