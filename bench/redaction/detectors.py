"""Running Toolshed's redactor and the peer over samples."""

import json
import subprocess
import tempfile
from pathlib import Path

from bench.redaction.samples import Sample
from scripts import tools


def redact(program: Path, samples: list[Sample]) -> list[str]:
    """Each sample's text as an agent receives it in a text block."""
    lines = "".join(f"{json.dumps(sample.text, ensure_ascii=False)}\n" for sample in samples)
    results = subprocess.run([program], input=lines.encode(), stdout=subprocess.PIPE, check=True).stdout.splitlines()
    return [json.loads(result) or sample.text for sample, result in zip(samples, results, strict=True)]


def scan_with_peer(samples: list[Sample]) -> list[bool]:
    """Whether detect-secrets, with its default detectors, reports anything in each sample."""
    with tempfile.TemporaryDirectory(prefix="redaction-") as directory:
        names = [f"{index}{Path(sample.path).suffix[:12]}" for index, sample in enumerate(samples)]
        for name, sample in zip(names, samples, strict=True):
            Path(directory, name).write_bytes(sample.text.encode())
        # Without --no-verify, the scanner would send what it finds to the service that issued it.
        command: list[str | Path] = [tools.program("verify", "detect-secrets"), "scan", "--no-verify", "--all-files"]
        findings = json.loads(subprocess.check_output(command, cwd=directory))["results"]
    return [name in findings for name in names]
