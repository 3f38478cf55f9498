"""Jobs are named by their generation ids, which are their keys too."""

from unittest.mock import ANY

from mesh.core.format.effects import Expire, Send
from mesh.core.format.messages import Acquire, Grant, NewLimit, Release, UnwatchLimit, WatchLimit
from mesh.core.format.values import ConcurrencyRule
from mesh.core.keys import machine_key
from mesh.core.machines.limits import LIMITS_KEY
from tests.core.bare import NOW, BareMachine, one, only

KEY = machine_key("semaphore", "go", "sales")
RULE = ConcurrencyRule("go", "input.team")


class Semaphore(BareMachine):
    def __init__(self, limit, *jobs, rule=None):
        super().__init__(KEY)
        self.limit, self.rule = limit, rule
        for job in jobs:
            self.acquire(job)

    def asking(self, job, ticket=None, lender=None):
        return Acquire(KEY, job, job, self.limit, ticket or self.sequence + 1, self.rule, lender)

    def acquire(self, job, **options):
        return self.send(self.asking(job, **options))

    def release(self, job):
        return self.send(Release(KEY, job, self.rule))


def granted(*jobs):
    return [Send(Grant(job, job)) for job in jobs]


def test_jobs_are_granted_up_to_the_limit_and_then_in_their_turn():
    semaphore = Semaphore(2)
    assert semaphore.acquire("a") == granted("a")
    assert semaphore.acquire("b") == granted("b")
    assert semaphore.acquire("c") == semaphore.acquire("d") == []
    assert semaphore.release("b") == granted("c")
    assert semaphore.release("a") == granted("d")


def test_a_grant_goes_to_the_jobs_key_and_names_its_generation():
    assert Semaphore(1).send(Acquire(KEY, "run-g1", "order-7", 1, 1)) == [
        Send(Grant("order-7", "run-g1"))
    ]


def test_the_queue_is_in_the_order_of_the_starts_however_the_requests_arrive():
    semaphore = Semaphore(1, "a")
    for job, ticket in {"d": 40, "b": 20, "e": 50, "c": 30}.items():
        semaphore.acquire(job, ticket=ticket)
    for job, following in zip("abcd", "bcde", strict=True):
        assert semaphore.release(job) == granted(following)


def test_a_job_that_gives_up_waiting_frees_no_place_and_is_passed_over():
    semaphore = Semaphore(1, "a", "b", "c")
    assert semaphore.release("b") == []
    assert semaphore.release("a") == granted("c")


def test_the_limit_is_that_of_the_last_job_to_ask():
    semaphore = Semaphore(1, "a", "b", "c")
    semaphore.limit = 3
    assert semaphore.acquire("d") == granted("b", "c")


def test_it_expires_with_its_last_holder_and_is_kept_again_for_the_next():
    semaphore = Semaphore(2, "a", "b")
    assert semaphore.release("a") == []
    assert semaphore.release("b") == [Expire(NOW)]
    assert semaphore.acquire("c") == granted("c")
    assert semaphore.head.expires is None


def test_copies_neither_take_nor_free_a_second_place():
    semaphore = Semaphore(1, "a", "b", "c")
    assert semaphore.ignores(semaphore.asking("a"))
    assert semaphore.ignores(semaphore.asking("b"))
    assert semaphore.release("a") == granted("b")
    assert semaphore.ignores(Release(KEY, "a"))
    assert semaphore.ignores(semaphore.asking("a"))


def test_a_request_that_its_release_has_overtaken_is_dropped():
    semaphore = Semaphore(1)
    assert semaphore.release("a") == [Expire(NOW)]
    assert semaphore.ignores(semaphore.asking("a"))
    assert semaphore.acquire("b") == granted("b")


def test_a_retry_that_overtakes_its_old_generations_release_waits_for_it():
    semaphore = Semaphore(1, "a")
    assert semaphore.acquire("a-g1") == []
    assert semaphore.release("a") == granted("a-g1")


# Lending


def test_a_holder_lends_its_place_to_one_descendant_at_a_time():
    semaphore = Semaphore(1, "parent", "stranger")
    assert semaphore.acquire("first", lender="parent") == granted("first")
    assert semaphore.acquire("second", lender="parent") == []
    assert semaphore.release("first") == granted("second")
    assert semaphore.release("second") == []
    assert semaphore.release("parent") == granted("stranger")


def test_a_lent_place_counts_once():
    semaphore = Semaphore(2, "parent")
    semaphore.acquire("child", lender="parent")
    assert semaphore.acquire("stranger") == granted("stranger")


def test_descendants_take_free_places_before_the_queue():
    semaphore = Semaphore(2, "parent", "other", "stranger")
    semaphore.acquire("first", lender="parent")
    assert semaphore.acquire("second", lender="parent") == []
    assert semaphore.release("other") == granted("second")


def test_a_second_descendant_takes_a_free_place():
    semaphore = Semaphore(2, "parent")
    semaphore.acquire("first", lender="parent")
    assert semaphore.acquire("second", lender="parent") == granted("second")


def test_a_holder_lends_only_to_its_own_descendants():
    semaphore = Semaphore(2, "parent", "other")
    semaphore.acquire("first", lender="parent")
    assert semaphore.acquire("second", lender="parent") == []
    assert semaphore.acquire("cousin", lender="other") == granted("cousin")


def test_a_descendant_that_gives_up_waiting_is_lent_nothing():
    semaphore = Semaphore(1, "parent")
    for child in ("first", "second", "third"):
        semaphore.acquire(child, lender="parent")
    assert semaphore.release("second") == []
    assert semaphore.release("first") == granted("third")


def test_a_child_keeps_the_place_of_a_parent_that_ends_first():
    semaphore = Semaphore(1, "parent", "stranger")
    semaphore.acquire("child", lender="parent")
    assert semaphore.release("parent") == []
    assert semaphore.release("child") == granted("stranger")


def test_a_place_that_was_lent_on_comes_back_to_its_owner_when_the_middle_job_ends_first():
    semaphore = Semaphore(1, "parent", "stranger")
    semaphore.acquire("child", lender="parent")
    assert semaphore.acquire("grandchild", lender="child") == granted("grandchild")
    assert semaphore.acquire("sibling", lender="parent") == []
    assert semaphore.release("child") == []
    assert semaphore.release("grandchild") == granted("sibling")


def test_a_parent_that_was_retried_lends_in_its_new_generation():
    assert Semaphore(1, "parent-g2").acquire("child", lender="parent") == granted("child")


def test_a_parent_that_is_granted_lends_at_once_to_a_child_that_waits():
    semaphore = Semaphore(1, "stranger", "grandparent")
    semaphore.acquire("parent-g1", lender="grandparent")
    assert semaphore.acquire("child", lender="parent") == []
    assert semaphore.release("stranger") == granted("parent-g1", "child")


# Following the active version's limit


def watching(limit, *jobs):
    """With the last job waiting. Gives the id of the watch too."""
    semaphore = Semaphore(limit, *jobs, rule=RULE)
    return semaphore, one(WatchLimit, semaphore.effects).watch


def test_it_watches_the_limit_from_when_a_job_has_to_wait_until_it_is_idle():
    semaphore = Semaphore(1, rule=RULE)
    assert semaphore.acquire("a") == granted("a")
    [sent] = semaphore.acquire("b")
    assert sent == Send(WatchLimit(LIMITS_KEY, ANY, KEY, RULE))
    assert semaphore.release("a") == granted("b")
    unwatch = Send(UnwatchLimit(LIMITS_KEY, sent.message.watch))
    assert semaphore.release("b") == [unwatch, Expire(NOW)]


def test_a_higher_limit_admits_waiting_jobs_and_outranks_their_own():
    semaphore, watch = watching(1, "a", "b")
    assert semaphore.acquire("c") == []
    assert semaphore.send(NewLimit(KEY, watch, 4, revision=0)) == granted("b", "c")
    assert semaphore.acquire("d") == granted("d")
    assert semaphore.acquire("e") == []


def test_a_lower_limit_stops_no_holder_and_admits_nobody_until_it_is_met():
    semaphore, watch = watching(2, "a", "b", "c")
    assert semaphore.send(NewLimit(KEY, watch, 1, 1)) == []
    assert semaphore.release("a") == []
    assert semaphore.release("b") == granted("c")


def test_without_an_active_limit_the_jobs_have_their_own_again():
    semaphore, watch = watching(2, "a", "b", "c")
    semaphore.send(NewLimit(KEY, watch, 1, 1))
    semaphore.release("a")
    assert semaphore.send(NewLimit(KEY, watch, None, 2)) == granted("c")


def test_a_limit_that_is_repeated_overtaken_or_for_another_watch_is_dropped():
    semaphore, watch = watching(1, "a", "b")
    semaphore.send(NewLimit(KEY, watch, 1, 5))
    assert semaphore.ignores(NewLimit(KEY, watch, 1, 5))
    assert semaphore.ignores(NewLimit(KEY, watch, 9, 4))
    assert semaphore.ignores(NewLimit(KEY, "an earlier watch", 9, 6))


def test_a_limit_that_comes_after_the_watch_has_ended_is_dropped():
    semaphore, watch = watching(1, "a", "b")
    semaphore.release("a")
    semaphore.release("b")
    assert semaphore.ignores(NewLimit(KEY, watch, 9, 1))


def test_a_job_with_another_rule_replaces_the_watch_and_its_limit():
    semaphore, watch = watching(2, "a", "b", "c")
    semaphore.send(NewLimit(KEY, watch, 1, 1))
    semaphore.release("a")
    semaphore.rule = other = ConcurrencyRule("go", "input.group")
    effects = semaphore.acquire("d")
    assert effects == [
        Send(UnwatchLimit(LIMITS_KEY, watch)),
        *granted("c"),
        Send(WatchLimit(LIMITS_KEY, ANY, KEY, other)),
    ]
    assert only(WatchLimit, effects)[0].watch != watch
