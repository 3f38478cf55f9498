import pytest

import mesh
from mesh.store.objects import HISTORY_URL
from tests.repair.bucket import SECRET, running_bucket
from tests.repair.test_history import assert_window, looped, stored
from tests.support.flows import until

pytestmark = pytest.mark.parametrize("connect", ["nats"], indirect=True)


@pytest.fixture
def bucket(monkeypatch, name):
    with running_bucket(monkeypatch) as running:
        monkeypatch.setenv(HISTORY_URL, f"s3://bucket/of-{name}")
        yield running


async def test_old_history_goes_to_s3_is_read_back_and_leaves_with_the_window(bucket, app, script):
    job = await looped(app, 150, history_window=200)
    history = await job.history()
    assert_window(history, 150, 200)
    assert (await stored(app))[1] == 0
    await until(lambda: 5 <= len(bucket.objects) <= 9)
    assert all(key.startswith(f"of-{app.name}/{app.name}/{job.id}/") for key in bucket.objects)
    await job.rewind(to=next(each.number for each in history if each.input == {"n": 110}))
    await job.result(timeout=30)
    assert script.calls["a"][150:] == [{"n": n} for n in range(110, 150)]


@pytest.mark.parametrize("status", [403, 404, 503])
async def test_a_bucket_that_refuses_loses_nothing_and_catches_up(
    bucket, app, script, caplog, status
):
    bucket.refusal = status
    job = await looped(app, 60, history_window=200)
    assert_window(await job.history(), 60, 200)
    await until(lambda: f"the store at {HISTORY_URL} cannot be used" in caplog.text)
    assert SECRET not in caplog.text
    bucket.refusal = None
    await job.rewind(to=(await job.history())[-50].number)
    await job.result(timeout=30)
    await until(lambda: len(bucket.objects) >= 5)


async def test_a_login_in_the_url_is_refused_without_being_shown(
    bucket, app, script, caplog, monkeypatch
):
    job = await looped(app, 60, history_window=200)
    await until(lambda: len(bucket.objects) >= 5)
    monkeypatch.setenv(HISTORY_URL, f"s3://id:{SECRET}@bucket/x")
    with pytest.raises(mesh.InvalidOption, match="no login") as raised:
        await job.history()
    assert SECRET not in str(raised.value) + caplog.text
