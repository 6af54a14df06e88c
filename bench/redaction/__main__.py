"""Measures how many real files redaction alters, and how many made-up secrets it removes."""

import argparse
import re
from collections.abc import Iterable
from pathlib import Path

from bench.redaction import api_replies, detectors, generated_secrets, real_files
from bench.redaction.samples import HALVES, Sample, get_half

MARKER = "[REDACTED:toolshed]"
# A secret counts as removed when no part of this length is left.
MAX_REMNANT_CHARS = 6


def main() -> None:
    options = parse_options()
    corpora = {"Packages": list(real_files.read_packages(options.half))}
    if options.repositories:
        corpora["Repositories"] = list(real_files.read_repositories(options.repositories, options.half))
    replies = [*api_replies.read_kubernetes(), *api_replies.read_gitea()]
    corpora["Kubernetes and Gitea"] = replies
    if options.openapi:
        examples = api_replies.read_openapi_examples(options.openapi)
        corpora["OpenAPI examples"] = [sample for sample in examples if get_half(sample.group) == options.half]
    for name, samples in corpora.items():
        report_altered_files(name, samples, options)
    report_removed_secrets(list(generated_secrets.generate_samples(options.half)), options)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("redactor", type=Path, help="the redact crate's example `redact_lines`")
    parser.add_argument("--half", choices=HALVES, default="tuning")
    parser.add_argument("--repositories", type=Path, help="a directory with one checkout in each subdirectory")
    parser.add_argument("--openapi", type=Path, help="an OpenAPI document in JSON, with components.examples")
    parser.add_argument("--peer", action="store_true", help="also run detect-secrets, which takes minutes")
    parser.add_argument("--verbose", action="store_true", help="show each error")
    return parser.parse_args()


def report_altered_files(corpus: str, all_samples: list[Sample], options: argparse.Namespace) -> None:
    samples = [sample for sample in all_samples if not real_files.REAL_SECRET.search(sample.text)]
    results = list(zip(samples, detectors.redact(options.redactor, samples), strict=True))
    group_count, excluded_count = len({sample.group for sample in samples}), len(all_samples) - len(samples)
    print(f"{corpus}: {len(samples)} files in {group_count} groups, and {excluded_count} left out for a real secret")
    print_rate("altered", (result != sample.text for sample, result in results))
    print_rate("lost lines", (result.count("\n") != sample.text.count("\n") for sample, result in results))
    if options.peer:
        print_rate("reported by detect-secrets", detectors.scan_with_peer(samples))
    for sample, result in results if options.verbose else []:
        if result != sample.text:
            print(f"    {sample.group}/{sample.path}: {describe_first_change(sample.text, result)}")


def report_removed_secrets(samples: list[Sample], options: argparse.Namespace) -> None:
    results = list(zip(samples, detectors.redact(options.redactor, samples), strict=True))
    print(f"Secrets: {len(samples)} in {len({sample.group for sample in samples})} forms")
    print_rate("removed", (is_removed(sample, result) for sample, result in results))
    print_rate("removed, with nothing else", (is_exact(sample, result) for sample, result in results))
    if options.peer:
        print_rate("reported by detect-secrets", detectors.scan_with_peer(samples))
    for sample, result in results if options.verbose else []:
        if not is_exact(sample, result):
            print(f"    {sample.path}: {sample.secret} {describe_first_change(sample.text, result)}")


def is_removed(sample: Sample, result: str) -> bool:
    form = sample.text.replace(sample.secret, "")
    starts = range(len(sample.secret) - MAX_REMNANT_CHARS + 1)
    parts = (sample.secret[start : start + MAX_REMNANT_CHARS] for start in starts)
    return not any(part in result and part not in form for part in parts)


def is_exact(sample: Sample, result: str) -> bool:
    """In YAML, the marker brings quotes."""
    return result in (sample.text.replace(sample.secret, marker) for marker in (MARKER, f'"{MARKER}"'))


def describe_first_change(text: str, result: str) -> str:
    if not (marker := re.search(re.escape(MARKER), result)):
        return "has no marker"
    start = max(marker.start() - 50, 0)
    return f"{text[start : start + 100]!r} became {result[marker.start() - 1 : marker.end() + 12]!r}"


def print_rate(label: str, outcomes: Iterable[bool]) -> None:
    flags = list(outcomes)
    print(f"  {label}: {sum(flags)} ({sum(flags) / max(len(flags), 1):.2%})")


if __name__ == "__main__":
    main()
