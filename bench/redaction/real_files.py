"""Real files, read where the project's dependencies are installed."""

import json
import random
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path

from bench.redaction.samples import Sample, get_half
from scripts import tools

MAX_FILE_BYTES = 64 * 1024
# Without these limits, a few large projects would be most of the corpus.
FILES_PER_PACKAGE = 20
FILES_PER_REPOSITORY = 400
# A file that matches holds a private key or a token, so altering it is not an error. This pattern is independent of
# both detectors.
REAL_SECRET = re.compile(
    r"PRIVATE KEY(?: BLOCK)?-----[\s\S]{0,160}?[A-Za-z0-9+/]{60}"
    r"|\beyJ[\w-]{10,}\.eyJ[\w-]{10,}\.[\w-]{10,}|\bgh[pousr]_[A-Za-z0-9]{30}|\bA[KS]IA[A-Z0-9]{16}\b"
)


def read_packages(half: str) -> Iterator[Sample]:
    for name, directory in sorted([*_find_crates(), *_find_python_packages(), *_find_npm_packages()]):
        if get_half(name) == half:
            yield from _read_project(name, directory, FILES_PER_PACKAGE)


def read_repositories(parent: Path, half: str) -> Iterator[Sample]:
    for directory in sorted(parent.iterdir()):
        if get_half(directory.name) == half:
            yield from _read_project(directory.name, directory, FILES_PER_REPOSITORY)


def _find_crates() -> Iterator[tuple[str, Path]]:
    command = ["cargo", "metadata", "--locked", "--format-version=1", "--filter-platform=host-tuple"]
    for package in json.loads(subprocess.check_output(command, cwd=tools.ROOT))["packages"]:
        if package["source"]:
            yield package["name"], Path(package["manifest_path"]).parent


def _find_python_packages() -> Iterator[tuple[str, Path]]:
    for module in tools.ensure("python").glob("lib/*/site-packages/*/__init__.py"):
        yield module.parent.name, module.parent


def _find_npm_packages() -> Iterator[tuple[str, Path]]:
    for directory in (tools.ensure("node-packages") / "node_modules").glob("[!.]*"):
        yield directory.name, directory


def _read_project(name: str, directory: Path, file_count: int) -> list[Sample]:
    paths = sorted(path for path in directory.rglob("*") if not {".git", "__pycache__"} & set(path.parts))
    random.Random(name).shuffle(paths)
    samples: list[Sample] = []
    for path in paths:
        if len(samples) < file_count and (text := _read_text(path)):
            samples.append(Sample(name, str(path.relative_to(directory)), text))
    return samples


def _read_text(path: Path) -> str | None:
    if not path.is_file() or path.stat().st_size > MAX_FILE_BYTES:
        return None
    try:
        text = path.read_bytes().decode()
    except UnicodeDecodeError:
        return None
    return None if "\0" in text else text
