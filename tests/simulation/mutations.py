"""Running seeds against a mesh from which a safeguard has been taken away."""

from collections.abc import Callable, Iterable
from itertools import chain, count, islice

from tests.simulation.run import Plan, simulate
from tests.simulation.trials import Trial
from tests.simulation.workload import Operation

_FEW = 5
_MANY = 100


def assert_caught(*checkers: str, seeds: Iterable[int] = range(1, _MANY)) -> None:
    for seed in seeds:
        outcome = simulate(seed)
        if any(violation.startswith(checkers) for violation in outcome.violations):
            assert f"python -m tests.simulation --seeds {seed}" in outcome.report()
            return
    raise AssertionError("no seed noticed")


def seeds_with(operation: Operation, first: int) -> Iterable[int]:
    """For a rare case. `first` is a seed that has it, until mesh's timing changes."""
    others = (seed for seed in count() if operation in Plan.draw(seed).kinds)
    return chain([first], islice(others, _MANY))


def seeds_of(
    trial: Trial, suits: Callable[[Plan], object] = lambda plan: True, first: int | None = None
) -> Iterable[int]:
    """The first few that run the trial alone. Mesh's own code has no say in which they are.

    For a rare case, `first` is as in `seeds_with`, and many follow it.
    """

    def is_wanted(seed: int) -> bool:
        plan = Plan.draw(seed)
        return plan.trial is trial and plan.is_trial_alone and bool(suits(plan))

    wanted = filter(is_wanted, count())
    return list(islice(wanted, _FEW)) if first is None else chain([first], islice(wanted, _MANY))
