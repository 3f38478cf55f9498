"""`make bench`: mesh, the bare pattern and the peers, on both disks, in alternating rounds.

One quick comparison:
    make bench OPTIONS="--only mesh restate --disk slow --work three --rounds 1"
"""

import argparse
import json
import statistics
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

from benchmarks import targets
from benchmarks.cases import CASES, WORK
from benchmarks.disk import DISKS


def schedule(arguments):
    """Gives (label, engine, plan) for each run. The rounds of sustained loads come last."""

    def runs(kinds, seconds):
        for disk in arguments.disk:
            for engine in arguments.only:
                case = CASES[engine]
                work = [kind for kind in case.work if kind in kinds]
                if work and disk in case.disks:
                    plan = {"disk": disk, "work": work, "seconds": seconds, "options": case.options}
                    yield engine, plan

    chosen = set(arguments.work)
    for one_round in (
        list(runs(chosen - {"sustained"}, arguments.seconds)),
        list(runs(chosen & {"sustained"}, arguments.sustained_seconds)),
    ):
        for number in range(1, arguments.rounds + 1):
            for engine, plan in one_round if number % 2 else reversed(one_round):
                yield f"round {number}", engine, plan


def run(python, module, plan):
    command = [python, "-m", f"benchmarks.{module}", json.dumps(plan)]
    # Unlike `subprocess.run`, this leaves an interrupted process time to end its servers.
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        output = process.stdout.read()
    if process.returncode:
        sys.exit(f"{module} failed on {plan}")
    return json.loads(output.splitlines()[-1])


def median(rounds):
    """The same shape as each round has. Growth is the worst round's, since once is too often."""
    if isinstance(rounds[0], dict):
        return {
            key: (max if key.endswith("_growth") else median)([each[key] for each in rounds])
            for key in rounds[0]
        }
    if isinstance(rounds[0], list):
        return [median(each) for each in zip(*rounds, strict=True)]
    return float(f"{statistics.median(rounds):.5g}")


def medians(measured):
    """`{disk: {engine: {work: figures}}}`, from the rounds of each (disk, engine, work)."""
    results = {}
    for (disk, engine, kind), rounds in measured.items():
        results.setdefault(disk, {}).setdefault(engine, {})[kind] = median(rounds)
    return results


def show(title, work):
    def text(value):
        return " ".join(map(text, value)) if isinstance(value, list) else f"{value:.5g}"

    for kind, figures in work.items():
        line = ", ".join(f"{name} {text(value)}" for name, value in figures.items())
        print(f"{title}, {kind}: {line}", flush=True)


def parse(argv=None):
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--peers", type=Path, help="the peers' environment; without it they are left out")
    add("--json", type=Path, help="where to save the medians")
    add("--only", nargs="+", choices=CASES, metavar="ENGINE", help=", ".join(CASES))
    add("--disk", nargs="+", choices=DISKS, default=list(DISKS))
    add("--work", nargs="+", choices=WORK, default=WORK, metavar="WORK", help=", ".join(WORK))
    add("--rounds", type=int, default=3)
    add("--seconds", type=float, default=4, help="of each rate, and at most of the jobs alone")
    add("--sustained-seconds", type=float, default=60)
    arguments = parser.parse_args(argv)
    available = [name for name, case in CASES.items() if arguments.peers or not case.is_peer]
    arguments.only = arguments.only or available
    if not set(arguments.only) <= set(available):
        parser.error("a peer needs --peers")
    if min(arguments.rounds, arguments.seconds, arguments.sustained_seconds) <= 0:
        parser.error("rounds and seconds must be over 0")
    if not any(schedule(arguments)):
        parser.error("none of these engines does that work on that disk")
    return arguments


def main(argv=None):
    arguments, measured = parse(argv), defaultdict(list)
    for label, engine, plan in schedule(arguments):
        python = arguments.peers / "bin/python" if CASES[engine].is_peer else sys.executable
        work = run(python, CASES[engine].module, plan)
        show(f"{label}, {plan['disk']}, {engine}", work)
        for kind, figures in work.items():
            measured[plan["disk"], engine, kind].append(figures)
        if arguments.json:
            arguments.json.write_text(json.dumps(medians(measured), indent=2) + "\n")
    for disk, found in medians(measured).items():
        print(f"\n{DISKS[disk]}: medians")
        for engine, work in found.items():
            show(engine, work)
        print(f"\n{DISKS[disk]}: targets and ratios", *targets.report(disk, found), sep="\n")


if __name__ == "__main__":
    main()
