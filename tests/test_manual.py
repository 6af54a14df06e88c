"""The manual's snippets, commands, links and generated pages. The tutorial is run in full by test_incident.py."""

import json
import re
import shlex
import tomllib

import pytest

from harness.gateway import Gateway, toolshed
from harness.markdown import dead_links, links
from harness.registry import mcp_provider, mcp_tool, registry
from scripts.reference import SchemaRenderer, parse_help, render_argument, render_pages
from scripts.tools import ROOT

PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md"))]
# The firewall's request is the one JSON snippet that is no part of a registry.
NOT_REGISTRY = {"firewall.md"}


def blocks(language):
    pattern = re.compile(rf"^```{language}\n(.*?)^```", re.DOTALL | re.MULTILINE)
    return [(page.name, text) for page in PAGES for text in pattern.findall(page.read_text())]


def cases(found):
    return [pytest.param(text, id=name) for name, text in found]


def commands():
    for name, text in blocks("sh"):
        for line in text.replace("\\\n", " ").splitlines():
            if line.startswith("toolshed "):
                yield name, line


@pytest.mark.parametrize("text", cases(blocks("toml")))
def test_settings_and_profiles_load(text, tmp_path):
    snippet = tomllib.loads(text)
    if "mcp_servers" in snippet:
        (tmp_path / "profile.toml").write_text(text)
        server, entry = next(iter(snippet["mcp_servers"].items()))
        flags = ["--policy-file", tmp_path / "profile.toml", "--server", server, "--tool", entry["allow_tools"][0]]
        done = toolshed("mcp", "check", *flags)
    else:
        gateway = Gateway(registry({}, {}), snippet)
        if "registry" in snippet:
            gateway.config.write_text(text)
        done = gateway.cli("validate")
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("text", cases(each for each in blocks("json") if each[0] not in NOT_REGISTRY))
def test_registry_entries_load(text):
    keys = json.loads(text if text.startswith("{") else f"{{{text}}}")
    provider, tool, top = mcp_provider("https://provider.example/mcp"), mcp_tool("p"), {}
    is_top = "version" in keys or isinstance(keys.get("agents"), dict)
    (top if is_top else provider if any(key.startswith("auth_") for key in keys) else tool).update(keys)
    done = Gateway(registry({"p": provider}, {"t": tool}) | top).cli("validate")
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("line", cases(commands()))
def test_commands_have_the_flags_shown(line):
    words = shlex.split(line.split(" -- ")[0], comments=True)
    done = toolshed(*words[1:], "--help")
    assert done.returncode == 0, done.stderr


def test_every_command_is_in_the_reference():
    listed = re.findall(r"^  ([a-z][a-z-]+) ", toolshed("--help").stdout, re.MULTILINE)
    reference = (ROOT / "docs/reference/commands.md").read_text()
    assert "up" in listed
    assert [name for name in listed if name != "help" and f"## `toolshed {name}`" not in reference] == []


def test_links_lead_somewhere_and_every_page_is_linked():
    assert dead_links(PAGES) == []
    assert set(ROOT.glob("docs/**/*.md")) - {target for target, _ in links(ROOT / "README.md")} == set()


def test_the_generated_pages_are_current():
    outdated_pages = [page.name for page, expected in render_pages().items() if page.read_text() != expected]
    assert outdated_pages == [], "run `make reference`"


@pytest.mark.parametrize("name", ["settings", "registry", "profile"])
def test_every_key_is_in_the_reference_with_a_description(name):
    schema = json.loads((ROOT / f"schemas/{name}.schema.json").read_text())
    types = [schema, *schema["definitions"].values()]
    variants = [variant for each in types for variant in each.get("oneOf", [each])]
    expected_keys = {key for variant in variants for key in variant.get("properties", {})}
    reference = (ROOT / f"docs/reference/{name}.md").read_text()
    rows = re.findall(r"^\| `(\S+)` \|.*\| (.*) \|$", reference, re.MULTILINE)
    assert {key for key, _ in rows} == expected_keys
    assert [key for key, description in rows if not description] == [], "add doc comments to these Rust fields"


def test_a_schema_is_rendered_with_types_defaults_and_links():
    schema = {
        "properties": {
            "limit": {"description": "A limit.\nThe default is 5.", "type": ["integer", "null"], "minimum": 1},
            "modes": {"description": "Either a | b.", "type": "array", "items": {"enum": ["a", "b"]}, "default": ["a"]},
            "peers": {"type": "object", "additionalProperties": {"$ref": "#/definitions/Peer"}},
        },
        "required": ["peers"],
        "definitions": {"Peer": {"properties": {"url": {"description": "Its URL.", "type": "string"}}}},
    }
    _, top_level_table, heading, peer_table = SchemaRenderer(schema).render_page()
    assert top_level_table.splitlines()[2:] == [
        "| `peers` | map of [object](#peersname) | required |  |",
        "| `limit` | integer ≥ 1 | 5 | A limit. |",
        r'| `modes` | array of `a`, `b` | `["a"]` | Either a \| b. |',
    ]
    assert heading == "## `peers.NAME`"
    assert peer_table.splitlines()[2:] == ["| `url` | string |  | Its URL. |"]


@pytest.mark.parametrize(
    "option",
    [
        pytest.param("      --config <FILE>  The file [env: CONFIG=] [default: a.toml]\n", id="short"),
        pytest.param(
            "      --config <FILE>\n          The file\n\n          [env: CONFIG=]\n          [default: a.toml]\n",
            id="long",
        ),
    ],
)
def test_both_help_layouts_give_the_same_description(option):
    parsed = parse_help(f"Start\n\nUsage: toolshed up\n\nOptions:\n{option}  -h, --help  Print help\n")
    descriptions = {name: render_argument(text) for name, text in parsed.arguments.items()}
    assert descriptions == {"--config <FILE>": "The file. Environment variable: `CONFIG`. Default: `a.toml`."}
