import pytest

from mesh.core.format.effects import Expire, Send
from mesh.core.format.messages import LimitsActivated, NewLimit, UnwatchLimit, WatchLimit
from mesh.core.format.values import ConcurrencyRule
from mesh.core.machines.limits import LIMITS_KEY as KEY
from mesh.core.turn import FlowNeeded
from mesh.limits import MAX_CONCURRENCY
from tests.core.bare import NOW, BareMachine, compiled
from tests.language.stage import graph


def version(name, limit, key="{{ input.team }}"):
    return compiled(graph("", concurrency={"key": key, "limit": limit}), version=name)


TWO, FIVE = version("two", 2), version("five", 5)
OTHERS = (
    version("two again", 2),
    version("another key", 9, key="{{ input.user }}"),
    compiled(graph(""), version="unlimited"),
    compiled(graph("", topic="other"), version="no such graph"),
)
RULE = ConcurrencyRule("go", TWO.graphs["go"].concurrency.key_source)


def watch(name):
    return WatchLimit(KEY, name, f"semaphore={name}", RULE)


def told(name, limit, revision):
    return Send(NewLimit(f"semaphore={name}", name, limit, revision))


def watched_by(*names):
    limits = BareMachine(KEY, TWO, FIVE, *OTHERS)
    for name in names:
        limits.send(watch(name))
    return limits


def test_a_new_watcher_is_told_the_active_limit_at_once():
    assert watched_by().send(watch("a")) == [told("a", 2, revision=0)]


def test_an_activation_tells_every_watcher():
    effects = watched_by("a", "b").send(LimitsActivated(KEY, 7, "five"))
    assert effects == [told("a", 5, revision=7), told("b", 5, revision=7)]


@pytest.mark.parametrize(
    ("active", "limit"),
    [("unlimited", MAX_CONCURRENCY), ("another key", None), ("no such graph", None), (None, None)],
)
def test_a_version_without_a_limit_for_the_same_key(active, limit):
    assert watched_by("a").send(LimitsActivated(KEY, 7, active)) == [told("a", limit, revision=7)]


def test_an_activation_that_keeps_the_limit_tells_nobody():
    assert watched_by("a").send(LimitsActivated(KEY, 7, "two again")) == []


def test_a_new_watcher_gets_the_last_activation_even_from_a_router_that_has_not_heard_of_it():
    limits = watched_by()
    assert limits.send(LimitsActivated(KEY, 7, "five")) == [Expire(NOW)]
    assert limits.send(watch("a")) == [told("a", 5, revision=7)]
    assert limits.head.expires is None


def test_a_repeated_or_overtaken_activation_is_dropped():
    limits = watched_by("a")
    limits.send(LimitsActivated(KEY, 7, "five"))
    assert limits.ignores(LimitsActivated(KEY, 7, "five"))
    assert limits.ignores(LimitsActivated(KEY, 6, "two"))


def test_one_that_has_stopped_watching_is_told_no_more():
    limits = watched_by("a", "b")
    assert limits.send(UnwatchLimit(KEY, "a")) == []
    assert limits.ignores(UnwatchLimit(KEY, "a"))
    assert limits.ignores(watch("a"))
    assert limits.send(LimitsActivated(KEY, 7, "five")) == [told("b", 5, revision=7)]


def test_the_machine_expires_with_its_last_watcher():
    assert watched_by("a").send(UnwatchLimit(KEY, "a")) == [Expire(NOW)]


def test_a_watch_that_its_end_has_overtaken_is_dropped():
    limits = watched_by()
    limits.send(UnwatchLimit(KEY, "a"))
    assert limits.ignores(watch("a"))


def test_a_version_that_is_not_loaded_is_asked_for():
    with pytest.raises(FlowNeeded) as needed:
        watched_by("a").send(LimitsActivated(KEY, 7, "new"))
    assert needed.value.version == "new"
