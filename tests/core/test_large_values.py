"""Finding large values, and covering them with parts that are stored already."""

from itertools import count, pairwise
from random import Random

import orjson
import pytest

from mesh.core.values.cover import Part, cover
from mesh.core.values.cut import LARGE_BYTES, Cutter, put
from mesh.limits import PART_BYTES


def text(random, size):
    return "".join(random.choices('abcdefgh "\\\né€😀', k=size))


def document(random, depth=0):
    size = random.choice([0, 1, 3, 40, 400])
    match random.choice("tnlo" if depth < 3 else "tn"):
        case "t":
            return text(random, random.choice([0, 5, 100, LARGE_BYTES]) if depth < 3 else 20)
        case "n":
            return random.choice([None, True, 0, -1.5, 2**63])
        case "l":
            return [document(random, depth + 1 + size // 20) for _ in range(size)]
    return {f"key{index}": document(random, depth + 1 + size // 20) for index in range(size)}


@pytest.mark.parametrize("seed", range(40))
def test_what_was_cut_out_can_be_put_back(seed):
    random = Random(seed)
    whole = {name: document(random) for name in "abcd"}
    before, cutter = orjson.dumps(whole), Cutter()
    left = cutter.cut(whole, ())
    assert len(orjson.dumps(left)) < LARGE_BYTES
    for path, value, _ in sorted(cutter.found, key=lambda each: len(each.path)):
        left = put(left, path, orjson.loads(orjson.dumps(value)))
    assert orjson.dumps(left) == before == orjson.dumps(whole)


class Shelf:
    """Stores each value with the one before as its base, and checks that it reads back."""

    def __init__(self):
        self.data, self.parts, self._sequences = {}, [], count(1)

    @property
    def size(self):
        return sum(map(len, self.data.values()))

    def store(self, value):
        raw = orjson.dumps(value)
        pieces = cover(raw, [self.parts])
        assert all(one.end == other.start for one, other in pairwise(pieces))
        self.parts = [each.part or self._new(raw[each.start : each.end]) for each in pieces]
        middle = b"".join(self.data[each.sequence] for each in self.parts)
        assert raw[:1] + middle + raw[pieces[-1].end :].decode().encode() == raw
        return len(raw)

    def _new(self, data):
        assert 0 < len(data) <= PART_BYTES
        self.data[sequence := next(self._sequences)] = data
        return Part.of(sequence, data)


@pytest.mark.parametrize("end", ["back", "front"])
def test_a_list_that_grows_costs_about_what_was_added(end):
    random, shelf = Random(0), Shelf()
    items = [random.randbytes(5000).hex()]
    for _ in range(300):
        items.insert(len(items) if end == "back" else 0, random.randbytes(1000).hex())
        size = shelf.store(items)
        assert len(shelf.parts) < 64
    assert shelf.size < 6 * size


def test_a_value_that_comes_again_costs_nothing():
    shelf, value = Shelf(), text(Random(0), 3 * PART_BYTES)
    shelf.store(value)
    once = shelf.size
    shelf.store(value)
    assert shelf.size == once


@pytest.mark.parametrize("seed", range(20))
def test_a_value_reads_back_whole_however_it_was_changed(seed):
    random, shelf = Random(seed), Shelf()
    # Equal items give parts that begin alike and differ later.
    items = [random.choice(["€" * 3000, text(random, 3000)]) for _ in range(8)]
    for _ in range(40):
        at = random.randrange(len(items))
        added = [random.choice(["€" * 3000, text(random, random.choice([1, 300, 9000]))])]
        items[at : at + random.choice([0, 0, 1])] = added
        if random.random() < 0.1:
            random.shuffle(items)
        shelf.store(items)


def test_a_value_that_repeats_a_stored_one_very_often_is_stored_afresh():
    shelf, item = Shelf(), text(Random(0), LARGE_BYTES)
    shelf.store([item])
    size = shelf.store([item] * 2000)
    assert len(shelf.parts) <= size // PART_BYTES + 2


def test_a_list_of_short_equal_items_keeps_few_parts():
    random, shelf = Random(0), Shelf()
    items = ["ok"] * 30_000
    for _ in range(100):
        items.insert(0, random.choice(["ok", "no"]))
        items[random.randrange(len(items))] = random.choice(["ok", "failed"])
        shelf.store(items)
        assert len(shelf.parts) < 32
