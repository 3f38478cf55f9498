"""The targets, and other ratios, from the medians of one disk: `{engine: {work: figures}}`."""

import operator

PEERS = ("restate", "dbos")
STEPS_PER_JOB = 3
RELATIONS = {"at least": operator.ge, "over": operator.gt, "under": operator.lt}


def rate(one, other, work="three"):
    return lambda found: found[one][work]["jobs_per_second"] / found[other][work]["jobs_per_second"]


def lowest_rate(engine):
    return lambda found: (
        found[engine]["sustained"]["lowest_rate"] / found["restate"]["sustained"]["jobs_per_second"]
    )


def queue_growth(engine):
    return lambda found: found[engine]["sustained"]["queued_growth"]


def store_growth(engine):
    """Removal begins after five minutes, so a shorter run than twice that says nothing."""

    def measure(found):
        figures = found[engine]["sustained"]
        return figures["stored_mb_growth"] if figures["seconds"] >= 600 else None

    return measure


def speed(engine, work, figure="seconds"):
    """How many times as fast as the best peer. It takes both to know which that is."""
    return lambda found: (
        min(found[peer][work][figure] for peer in PEERS) / found[engine][work][figure]
    )


def syncs(engine):
    return lambda found: found[engine]["three"]["syncs_per_job"]


def contention(found):
    figures = found["mesh-routers"]["three"]
    return (figures["reads_per_job"] + figures["conflicts_per_job"]) / STEPS_PER_JOB


def targets(disk):
    for engine, times in (("mesh", 2), ("mesh-apart", 1.5)):
        for name, *target in (
            ("three-step jobs, times Restate", rate(engine, "restate"), "at least", times),
            ("sustained, times Restate", rate(engine, "restate", "sustained"), "at least", times),
            ("its slowest stretch, times Restate's mean", lowest_rate(engine), "at least", times),
            ("the queues' growth", queue_growth(engine), "under", 1.1),
            ("the store's growth", store_growth(engine), "under", 1.1),
            ("jobs with a signal, times Restate", rate(engine, "restate", "signal"), "at least", 1),
            ("one job alone, times the best peer", speed(engine, "alone", "p50_ms"), "over", 1),
        ):
            yield f"{engine}: {name}", *target
        if disk == "slow":
            yield f"{engine}: syncs per job", syncs(engine), "under", 1
    yield "mesh: parallel steps, times the best peer", speed("mesh", "parallel"), "at least", 3
    yield "mesh-routers: journal reads and conflicts a step", contention, "under", 0.1


RATIOS = (
    ("mesh: one job's p99, times the best peer", speed("mesh", "alone", "p99_ms")),
    ("mesh: loop, times the best peer", speed("mesh", "loop")),
    ("mesh-apart: parallel steps, times the best peer", speed("mesh-apart", "parallel")),
    *(
        (f"{engine}: {name}, times Restate", rate(engine, "restate", work))
        for work, name in (("services", "steps that wait"), ("backlog", "a backlog of those"))
        for engine in ("mesh", "mesh-apart")
    ),
    *(
        (f"{one}: three-step jobs, times {other}", rate(one, other))
        for one, other in (
            ("mesh", "dbos"),
            ("mesh", "bare"),
            ("mesh-apart", "bare-apart"),
            ("mesh-cluster", "bare-cluster"),
            ("mesh-traced", "mesh"),
        )
    ),
)


def value_of(measure, found):
    try:
        return measure(found)
    except KeyError:
        return None


def report(disk, found):
    for name, measure, relation, bound in targets(disk):
        if (value := value_of(measure, found)) is None:
            outcome = "not measured"
        else:
            outcome = f"{value:.3g}, {'met' if RELATIONS[relation](value, bound) else 'MISSED'}"
        yield f"{name} ({relation} {bound}): {outcome}"
    for name, measure in RATIOS:
        if (value := value_of(measure, found)) is not None:
            yield f"{name}: {value:.3g}"
