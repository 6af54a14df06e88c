"""The checks of `make verify` that need no build. Every one runs, and any failure fails the whole."""

import json
import subprocess
import sys
from pathlib import Path

from scripts import tools

# These hold made-up credentials, for the redactor to find.
SAMPLES = r"^crates/redact/src/|^bench/redaction/forms/|^tests/test_redaction\.py$"
PLACEHOLDERS = r"^(hunter2|PASSWORD)$"
# These fire on every checksum, and on every name that has "secret" in it.
NOISY_DETECTORS = ("Base64HighEntropyString", "HexHighEntropyString", "KeywordDetector")


def main() -> None:
    tracked = subprocess.check_output(["git", "ls-files", "-z"], cwd=tools.ROOT, text=True).split("\0")[:-1]
    outcomes = {
        "licences, bans and sources": outcome(cargo_deny("check", "licenses", "bans", "sources")),
        "advisories": check_advisories(tools.ROOT / "deny.toml"),
        "secret scan": outcome(holds_no_secret(tools.ROOT, tracked)),
        "Dockerfile": outcome(succeeds(tools.program("verify", "hadolint"), "Dockerfile")),
    }
    for check, result in outcomes.items():
        print(f"{check}: {result}")
    sys.exit("FAILED" in outcomes.values())


def check_advisories(config: Path) -> str:
    if not cargo_deny("fetch", "--config", config, "db"):
        return "NOT CHECKED, because the advisory database was unreachable"
    return outcome(cargo_deny("check", "--config", config, "advisories"))


def holds_no_secret(folder: Path, files: list[str]) -> bool:
    # Without --no-verify, the scanner would send what it finds to the service that issued it.
    options = ["--no-verify", "--exclude-files", SAMPLES, "--exclude-secrets", PLACEHOLDERS]
    options += [f"--disable-plugin={name}" for name in NOISY_DETECTORS]
    report = subprocess.check_output([tools.program("verify", "detect-secrets"), "scan", *options, *files], cwd=folder)
    findings = [finding for found in json.loads(report)["results"].values() for finding in found]
    for finding in findings:
        print("{filename}:{line_number}: {type}".format(**finding), file=sys.stderr)
    return not findings


def cargo_deny(*arguments: str | Path) -> bool:
    return succeeds(tools.program("cargo-deny"), "--workspace", *arguments)


def succeeds(*command: str | Path) -> bool:
    return subprocess.run(command, cwd=tools.ROOT).returncode == 0


def outcome(passed: bool) -> str:
    return "passed" if passed else "FAILED"


if __name__ == "__main__":
    main()
