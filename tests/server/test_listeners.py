"""One listener's or notice's trouble leaves the rest of the connection working."""

import pytest

import mesh
from mesh.client.connect import open_transport
from tests.support.flows import until
from tests.support.servers import Server


async def test_a_listener_that_raises_is_logged_and_goes_on(nats_url, name, caplog):
    heard = []
    async with open_transport(nats_url) as port:
        await port.listen(name, lambda notice: heard.append(int(notice.data)))
        port.notify(name, b"no number")
        port.notify(name, b"2")
        await until(lambda: heard)
    (record,) = caplog.records
    assert (heard, record.exc_info[0]) == ([2], ValueError)
    caplog.clear()


async def test_a_notice_that_cannot_be_sent_is_dropped(tmp_path, caplog):
    with Server(tmp_path, config="max_control_line: 230") as server:
        async with open_transport(server.url) as port:
            port.notify("x" * 300, b"")
            await until(lambda: " again" in caplog.text)
            port.notify("x" * 300, b"")
            assert "max_control_line is too low" in caplog.text
            assert await port.stream_names() == []
            assert caplog.text.count("lost the connection") == 1
            server.kill()
            await until(lambda: "not connected yet" in caplog.text)
            port.notify("short", b"")
            with pytest.raises(mesh.Unavailable, match="not connected"):
                await port.flush()
            with pytest.raises(mesh.Unavailable):
                await port.scan("S", ">", 1, 1)


async def test_a_denied_notice_is_logged(tmp_path, caplog):
    user = '{user: a, password: b, permissions: {publish: {deny: "secret"}}}'
    with Server(tmp_path, config=f"authorization {{ users: [{user}] }}") as server:
        async with open_transport(server.url, user="a", password="b") as port:
            port.notify("secret", b"")
            await port.flush()
    assert "the server denies publishing to secret" in caplog.text
