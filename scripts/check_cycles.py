"""Fails if the top-level modules of a crate import each other in a cycle. `make lint` runs this.

Cargo refuses a cycle between crates' ordinary dependencies. This also refuses one through a
dependency for tests.
"""

import re
import sys
import tomllib
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

from scripts.tools import ROOT

Graph = dict[str, set[str]]

COMMENT_OR_STRING = re.compile(r'//.*|r(#+)"[\s\S]*?"\1|\'\\?"\'|"(?:[^"\\]|\\[\s\S])*"')
INLINE_TESTS = re.compile(r"^#\[cfg\(test\)\]\nmod \w+ \{[\s\S]*", re.MULTILINE)
RELATIVE_PATH = re.compile(r"\b(crate::|(?:super::)+)(\w+|\{[^;]*\})")
ROOT_IMPORT = re.compile(r"\buse (?:crate::)?(\w+)::([^;]*);")


def read_code(path: Path) -> str:
    """The source without its comments, strings and inline tests."""
    return COMMENT_OR_STRING.sub("", INLINE_TESTS.sub("", path.read_text()))


def list_root_names(code: str, depth: int) -> Iterator[str]:
    """The names that `code`, in a module `depth` levels below its crate's root, takes from that root."""
    for prefix, names in RELATIVE_PATH.findall(code):
        if prefix == "crate::" or prefix.count("super") == depth:
            yield from re.findall(r"(?<![:\w])\w+", re.sub(r"::\{[^{}]*\}", "", names))


def build_module_graph(source_directory: Path) -> Graph:
    root = next(path for name in ("lib.rs", "main.rs") if (path := source_directory / name).exists())
    modules = {path.stem for path in source_directory.iterdir() if path != root and not path.stem.endswith("tests")}
    # A name that the root imports from a module stands for that module.
    owners = {module: module for module in modules}
    for module, names in ROOT_IMPORT.findall(read_code(root)):
        owners |= {name: module for name in re.findall(r"\w+", names) if module in modules and name not in modules}
    graph: Graph = {module: set() for module in modules}
    for path in source_directory.rglob("*.rs"):
        parts = [part for part in path.relative_to(source_directory).with_suffix("").parts if part != "mod"]
        if parts[0] in modules and "tests" not in parts:
            imported = {owners[name] for name in list_root_names(read_code(path), len(parts)) if name in owners}
            graph[parts[0]] |= imported - {parts[0]}
    return graph


def build_crate_graph(crate_directories: list[Path]) -> Graph:
    manifests = [tomllib.loads((directory / "Cargo.toml").read_text()) for directory in crate_directories]
    return {
        manifest["package"]["name"]: {*manifest.get("dependencies", {}), *manifest.get("dev-dependencies", {})}
        for manifest in manifests
    }


def find_cycle(graph: Graph) -> list[str]:
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        return list(reversed(error.args[1]))
    return []


def main() -> None:
    members = tomllib.loads((ROOT / "Cargo.toml").read_text())["workspace"]["members"]
    directories = sorted(directory for member in members for directory in ROOT.glob(member))
    graphs = {"crates": build_crate_graph(directories)}
    graphs |= {str(directory.relative_to(ROOT)): build_module_graph(directory / "src") for directory in directories}
    if cycles := [f"{name}: {' -> '.join(cycle)}" for name, graph in graphs.items() if (cycle := find_cycle(graph))]:
        sys.exit("\n".join(["Import cycles:", *cycles]))


if __name__ == "__main__":
    main()
