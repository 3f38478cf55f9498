"""Each mistake gets one clear message."""

import json
import socket
import threading

import pytest

from mesh import InvalidData
from mesh.cli.options import read_object
from tests.support.flows import chain, worker

RUN = ("run", "flow.json")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{'a': 1}", "--data is not JSON: Expecting property name .* at line 1, column 2"),
        ("", "--data is not JSON"),
        ("order.json", "to read the file, write @order.json"),
        ("[1]", "--data must be a JSON object, not a list"),
        ('{"a": [NaN]}', "holds NaN, which is not JSON, at a.0"),
        ('{"a": 1e999}', "holds Infinity"),
        ('{"a": 18446744073709551616}', "an integer past 64 bits at a"),
        pytest.param('{"a": ' + "9" * 5000 + "}", "an integer past 64 bits", id="long"),
        pytest.param("[" * 100_000, "nests deeper than 100 levels", id="deep"),
        ('{"a": "\\ud800"}', "--data holds a lone surrogate"),
        ("@missing.json", "cannot read missing.json: No such file"),
    ],
)
def test_bad_data(text, message):
    with pytest.raises(InvalidData, match=message):
        read_object(text, "--data")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_data_files_as_people_save_them(tmp_path, encoding):
    file = tmp_path / "data.json"
    file.write_bytes('{"é": 9007199254740993}\r\n'.encode(encoding))
    assert read_object(f"@{file}", "--data") == {"é": 9007199254740993}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((*RUN, "one", "--data", "[]"), "error: --data must be a JSON object, not a list\n"),
        (RUN, "several graphs; name the topic to start: one, two"),
        ((*RUN, "twoo"), "subscribes to 'twoo'; did you mean two?"),
        (("deploy", "flwo.json"), "there is no file flwo.json\n  Did you mean 'flow.json'?"),
        (("deploy", "flow.json", "--app", "other"), "but --app or MESH_APP says other"),
        (("serve", "--workers", "emty.py"), "there is no file emty.py; did you mean empty.py?"),
        (("serve", "--workers", "no.such"), "there is no module no.such"),
        (("serve", "--workers", "empty.py"), "empty.py holds no mesh.Workers"),
        (("serve", "--worker-id", "a b"), "worker_id"),
        (("serve", "--health", "soon"), "--health takes PORT or HOST:PORT"),
        (("rnu",), 'Did you mean "run"?'),
    ],
)
def test_wrong_calls(project, arguments, message):
    project.write_flow(chain("one", worker("a")), chain("two", worker("a")))
    project.write("empty.py", "")
    assert message in project.refuses(*arguments, status=2)


def test_a_broken_flow(project):
    project.write_flow(chain("t", worker("a", timout="1s")))
    message = project.refuses(*RUN, status=1)
    assert "has no key 'timout'" in message
    assert "Did you mean 'timeout'?" in message


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("json.loads('{')", "helper.py:2:1: error: JSONDecodeError"),
        ("def broken(:", "helper.py:2:12: error: SyntaxError"),
    ],
)
def test_workers_that_fail_to_import(project, line, cause):
    project.write("helper.py", f"import json\n{line}\n")
    project.write("workers.py", "import helper")
    message = project.refuses("serve", "--workers", "workers.py", status=1)
    assert message.startswith(cause)
    assert f"    2 | {line}\n" in message


def test_an_unreachable_server_is_named_without_its_password(project):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        url = f"nats://user:hunter2@{address}"
        unreachable = project.refuses("status", "--url", url, status=1)
        misplaced = project.refuses("status", url, status=2)
    for message in (unreachable, misplaced):
        assert address in message
        assert "hunter2" not in message


def test_a_server_that_is_too_old(project):
    info = {"server_id": "old", "version": "2.9.10", "max_payload": 2**20, "headers": True}

    def pretend():
        connection, _ = listener.accept()
        with connection, connection.makefile("rb") as lines:
            connection.sendall(f"INFO {json.dumps(info)}\r\n".encode())
            for line in lines:
                if line.startswith(b"PING"):
                    connection.sendall(b"PONG\r\n")

    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=pretend, daemon=True)
        thread.start()
        url = f"nats://127.0.0.1:{listener.getsockname()[1]}"
        message = project.refuses("status", "--url", url, status=1)
        thread.join()
    assert "2.9.10" in message
    assert "2.12.9" in message
