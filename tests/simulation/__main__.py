"""Run many seeds: `python -m tests.simulation --seeds 0-9999 --jobs 4`."""

import argparse
import os
import re
import signal
import sys
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial

from tests.simulation.run import Outcome, simulate
from tests.simulation.server import EPOCH_MS


def _seeds(text: str) -> range:
    found = re.fullmatch(r"(\d+)(?:-(\d+))?", text)
    if not found or not (seeds := range(int(found[1]), int(found[2] or found[1]) + 1)):
        raise argparse.ArgumentTypeError("give one seed or a range, such as 7 or 0-199")
    return seeds


def _run(seed: int, *, trace: bool) -> Outcome:
    try:
        outcome = simulate(seed)
    except Exception:
        return Outcome(seed, [traceback.format_exc()], [], Counter())
    return outcome if trace else replace(outcome, trace=[])


def _die_on_sigterm() -> None:
    """Otherwise the simulated processes would take the signal, and drain."""
    signal.signal(signal.SIGTERM, lambda number, frame: os._exit(128 + number))


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tests.simulation")
    parser.add_argument("--seeds", type=_seeds, default=range(200), help="A or A-B, inclusive")
    parser.add_argument("--jobs", type=int, default=1, help="processes to run them in")
    parser.add_argument("--trace", action="store_true", help="print every operation")
    options = parser.parse_args()
    if options.jobs < 1:
        parser.error("--jobs must be 1 or more")
    counts: Counter[str] = Counter()
    failed = 0
    with ProcessPoolExecutor(options.jobs, initializer=_die_on_sigterm) as pool:
        for outcome in pool.map(partial(_run, trace=options.trace), options.seeds, chunksize=10):
            for at_ms, who, what in outcome.trace:
                print(f"{(at_ms - EPOCH_MS) / 1000:12.3f} {who:14} {what}")
            if outcome.violations:
                failed += 1
                print(outcome.report(), flush=True)
            counts += outcome.counts
    print(", ".join(f"{name}: {count}" for name, count in sorted(counts.items())))
    print(f"seeds run: {len(options.seeds)}; with violations: {failed}")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
