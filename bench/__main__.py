"""Measures Toolshed beside a plain Envoy and its peers, interleaved in one run. See docs/performance.md."""

import argparse
import json
import sys
from pathlib import Path

from bench import cores, report, singles
from bench.cells import cells
from bench.contenders import Stage
from scripts.tools import ROOT

GROUPS = ["calls", "lists", "scale", "options", "footprint", "commands"]
RESULTS = ROOT / "target/bench"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="*", choices=GROUPS, default=GROUPS)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--seconds", type=float, default=1, help="the length of one load")
    parser.add_argument("--data", type=Path, help="a folder with livemcpbench/servers.json, for real schemas")
    parser.add_argument("--baseline", type=Path, help="another toolshed binary, to measure beside this one")
    options = parser.parse_args()

    with cores.running_on(cores.OTHERS), Stage(options.data) as stage:
        once = singles.footprint(stage) if "footprint" in options.only else {}
        once |= singles.reload(stage) if "scale" in options.only else {}
        all_cells = list(cells(stage, options.only, options.baseline))
        for cell in all_cells:
            cell.prepare()
        for number in range(options.rounds):
            print(f"Round {number + 1} of {options.rounds}", file=sys.stderr)
            for cell in all_cells:
                cell.measure(options.seconds)
        once |= singles.commands(stage) if "commands" in options.only else {}

    print(report.markdown(all_cells, once))
    RESULTS.mkdir(parents=True, exist_ok=True)
    (RESULTS / "results.json").write_text(json.dumps(report.as_json(all_cells, once), indent=1))
    if {"calls", "lists"} & set(options.only):
        report.plot(all_cells, RESULTS / "cpu.png")
    print(f"\nThe figures and the plot are in {RESULTS}", file=sys.stderr)


main()
