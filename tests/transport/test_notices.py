"""The port's contract: messages outside streams."""

import pytest

from mesh.transport.port import NoListener, Notice
from tests.support.flows import until


async def test_listeners_hear_matching_notices_until_they_stop(port, other, name):
    heard, witnessed = [], []
    stop = await port.listen(f"{name}.*", heard.append)
    await port.listen(f"{name}.>", witnessed.append)
    await port.flush()
    other.notify(f"{name}.a.b", b"")
    other.notify(f"{name}.a", b"one")
    await until(lambda: heard)
    stop()
    stop()
    await port.flush()
    other.notify(f"{name}.a", b"two")
    await until(lambda: len(witnessed) == 3)
    assert heard == [Notice(f"{name}.a", b"one")]


async def test_one_listener_of_a_group_hears_each_notice(transports, port, name):
    heard = []
    for each in transports:
        await each.listen(name, lambda notice: heard.append(int(notice.data)), "group")
        await each.flush()
    for number in range(50):
        port.notify(name, b"%d" % number)
    await until(lambda: len(set(heard)) == 50)
    assert sorted(heard) == list(range(50))


@pytest.mark.parametrize("question", [b"", b"abc"])
async def test_asking_gives_the_answer(port, other, name, question):
    await other.listen(name, lambda notice: other.notify(notice.reply, notice.data.upper()))
    await other.flush()
    assert await port.ask(name, question, 30) == question.upper()


async def test_asking_tells_nobody_from_silence(port, name):
    with pytest.raises(NoListener):
        await port.ask(name, b"", 30)
    await port.listen(name, lambda notice: None)
    with pytest.raises(TimeoutError):
        await port.ask(name, b"", 0.05)


async def test_a_survey_gathers_all_answers(port, other, name):
    assert await port.survey(name, 30) == []
    await port.listen(name, lambda notice: port.notify(notice.reply, b"one"))
    await other.listen(name, lambda notice: other.notify(notice.reply, b"two"))
    await other.flush()
    assert sorted(await port.survey(name, 1)) == [b"one", b"two"]


async def test_only_spaces_and_tabs_end_a_subject(port, other, name):
    heard = []
    await port.listen(f"{name}.*", heard.append)
    await port.flush()
    other.notify(f"{name}.a\fb\vc", b"one")
    other.notify(f"{name}.last", b"")
    await until(lambda: heard)
    assert heard[0] == Notice(f"{name}.a\fb\vc", b"one")
