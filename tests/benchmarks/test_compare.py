"""The order of the runs, and what is made of their figures."""

import json
from xml.etree import ElementTree

import pytest

from benchmarks import chart, compare, sustained, targets


def runs(options):
    schedule = compare.schedule(compare.parse(options.split()))
    return [(engine, plan["disk"], *plan["work"]) for _, engine, plan in schedule]


def test_rounds_alternate_and_sustained_loads_come_last():
    short = [("mesh", "slow", "three"), ("restate", "slow", "three"), ("bare", "slow", "three")]
    long = [("mesh", "slow", "sustained"), ("restate", "slow", "sustained")]
    engines = "--peers folder --only mesh restate bare mesh-traced"
    assert runs(f"{engines} --disk slow --work three sustained --rounds 2") == [
        *short,
        *reversed(short),
        *long,
        *reversed(long),
    ]


@pytest.mark.parametrize("options", ["--only restate", "--seconds 0", "--only bare --work loop"])
def test_options_that_would_measure_nothing_are_refused(options):
    with pytest.raises(SystemExit, match="2"):
        runs(options)


def test_each_figure_is_the_median_of_its_rounds():
    rounds = [{"p50_ms": 9, "p99_ms": 20}, {"p50_ms": 1, "p99_ms": 90}, {"p50_ms": 2, "p99_ms": 10}]
    measured = {("slow", "mesh", "alone"): rounds, ("slow", "mesh", "sustained"): [{"r": [3, 1]}]}
    assert compare.medians(measured) == {
        "slow": {"mesh": {"alone": {"p50_ms": 2, "p99_ms": 20}, "sustained": {"r": [3, 1]}}}
    }


def figures(rate, time):
    jobs = {"jobs_per_second": rate, "syncs_per_job": 1}
    once = {"seconds": time}
    return {
        "three": jobs,
        "services": jobs,
        "signal": jobs,
        "alone": {"p50_ms": time},
        "parallel": once,
        "loop": once,
    }


FOUND = {
    "mesh": figures(200, 2),
    "mesh-apart": figures(140, 8),
    "restate": figures(100, 10),
    "dbos": figures(30, 6),
    "mesh-routers": {"three": {"reads_per_job": 0.1, "conflicts_per_job": 0.05}},
}


def test_targets_are_met_missed_or_not_measured():
    assert set(targets.report("slow", FOUND)) >= {
        "mesh: three-step jobs, times Restate (at least 2): 2, met",
        "mesh-apart: three-step jobs, times Restate (at least 1.5): 1.4, MISSED",
        "mesh: one job alone, times the best peer (over 1): 3, met",
        "mesh-apart: one job alone, times the best peer (over 1): 0.75, MISSED",
        "mesh-routers: journal reads and conflicts a step (under 0.1): 0.05, met",
        "mesh: syncs per job (under 1): 1, MISSED",
        "mesh: its slowest stretch, times Restate's mean (at least 2): not measured",
    }


def sustained_load(seconds, *rounds):
    """Each round is its queue's and its store's peaks."""
    figures = [
        {
            "jobs_per_second": 210,
            "lowest_rate": 190,
            "seconds": seconds,
            "queued_growth": sustained.growth(queued),
            "stored_mb_growth": sustained.growth(stored),
        }
        for queued, stored in rounds
    ]
    peer = [{"jobs_per_second": 100}]
    found = {("slow", "mesh", "sustained"): figures, ("slow", "restate", "sustained"): peer}
    return set(targets.report("slow", compare.medians(found)["slow"]))


def test_a_sustained_rate_is_compared_with_the_peers_sustained_rate():
    assert sustained_load(60, ([1, 1], [1, 1])) >= {
        "mesh: sustained, times Restate (at least 2): 2.1, met",
        "mesh: its slowest stretch, times Restate's mean (at least 2): 1.9, MISSED",
    }


def test_a_store_that_still_grows_in_one_round_misses_its_target():
    level, growing = ([90, 100, 90], [2, 2, 2]), ([80, 100, 90], [1, 2, 3])
    assert "mesh: the store's growth (under 1.1): not measured" in sustained_load(60, growing)
    assert sustained_load(600, level, growing, level) >= {
        "mesh: the queues' growth (under 1.1): 0.9, met",
        "mesh: the store's growth (under 1.1): 1.5, MISSED",
    }


def test_the_chart_draws_both_disks_and_both_layouts():
    results = {"local": FOUND, "slow": FOUND | {"mesh-apart": figures(77, 8)}}
    texts = list(ElementTree.fromstring("".join(chart.chart(results))).itertext())
    assert texts.count("mesh, workers apart") == 2 * len(chart.PANELS)
    assert texts.index("140") < texts.index("With 1 ms added to each sync") < texts.index("77")


def test_a_run_saves_its_medians(tmp_path):
    options = "--only mesh-apart --disk local --work signal sustained --rounds 1 --seconds 0.01"
    results = tmp_path / "results.json"
    compare.main([*options.split(), "--sustained-seconds", "0.01", "--json", str(results)])
    saved = json.loads(results.read_text())["local"]["mesh-apart"]
    assert saved["signal"]["writes_per_job"] > 1
    assert len(saved["sustained"]["rates"]) == len(saved["sustained"]["queued_peaks"]) == 6
    assert saved["sustained"]["stored_mb_growth"] > 0
