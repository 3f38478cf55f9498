import hashlib
import io
import platform
import tarfile
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import platformdirs
import pytest

from mesh.errors import ServerError
from mesh.local_server import debian, release
from mesh.local_server.binary import server_binary
from mesh.local_server.debian import is_debian
from mesh.local_server.version import require_version

PROGRAM = b'#!/bin/sh\necho "nats-server: v2.15.1"\n'
BUILD = f"nats-server-v{release.VERSION}-linux-amd64"


def tar_of(member, content=PROGRAM):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        entry = tarfile.TarInfo(member)
        entry.size = len(content)
        archive.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


@pytest.fixture
def fake_server(tmp_path):
    """Writes a program that reports `version`."""

    def write(name, version):
        path = tmp_path / name / "nats-server"
        path.parent.mkdir(exist_ok=True)
        path.write_text(f'#!/bin/sh\necho "nats-server: v{version}"\n')
        path.chmod(0o755)
        return path

    return write


@pytest.fixture(autouse=True)
def publish(tmp_path, cache, monkeypatch):
    """A bare machine whose only source is a loopback stand-in. Gives a way to publish there."""
    files = tmp_path / "releases" / f"v{release.VERSION}"
    files.mkdir(parents=True)

    def publish(name, archive):
        (files / name).write_bytes(archive)
        (files / "SHA256SUMS").write_text(f"{hashlib.sha256(archive).hexdigest()}  {name}\n")
        return files / name

    handler = partial(SimpleHTTPRequestHandler, directory=files.parent)
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.005,)).start()
        url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(release, "fetch", partial(release.fetch, base_url=url))
        monkeypatch.setattr(debian, "is_debian", lambda: False)
        monkeypatch.setattr(platform, "system", lambda: "Linux")
        monkeypatch.setattr(platform, "machine", lambda: "x86_64")
        monkeypatch.setattr(platformdirs, "user_cache_path", lambda *names, **options: cache)
        monkeypatch.setenv("PATH", str(tmp_path / "empty"))
        monkeypatch.setenv("no_proxy", "*")
        monkeypatch.delenv("MESH_NATS_SERVER", raising=False)
        yield publish
        server.shutdown()


@pytest.mark.parametrize("text", ["2.12.9", "2.12.10", "nats-server: v2.15.1\n", "3.0.0-RC.1"])
def test_new_enough_versions(text):
    assert require_version(text, "here") is None


@pytest.mark.parametrize("text", ["2.12.8", "2.9.10", "1.99.99", "nonsense"])
def test_refusal_names_both_versions(text):
    with pytest.raises(ServerError, match=rf"^here .*{text}.*2\.12\.9"):
        require_version(text, "here")


def test_named_server_comes_first(fake_server, monkeypatch):
    named = fake_server("named", "2.12.9")
    monkeypatch.setenv("PATH", str(fake_server("new", "2.15.1").parent))
    monkeypatch.setenv("MESH_NATS_SERVER", str(named))
    assert server_binary() == named


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: None, r"2\.9\.10.*2\.12\.9"),
        (lambda path: path.unlink(), "is no file"),
        (lambda path: path.chmod(0o600), "cannot be run"),
    ],
)
def test_unusable_named_server_is_refused(fake_server, monkeypatch, spoil, message):
    named = fake_server("named", "2.9.10")
    spoil(named)
    monkeypatch.setenv("MESH_NATS_SERVER", str(named))
    with pytest.raises(ServerError, match=f"MESH_NATS_SERVER.*{message}"):
        server_binary()


def test_old_server_on_path_is_passed_over(fake_server, monkeypatch):
    old, new = fake_server("old", "2.9.10"), fake_server("new", "2.15.1")
    monkeypatch.setenv("PATH", f"{old.parent}:{new.parent}")
    assert server_binary() == new


def test_many_callers_fetch_once(publish, cache, capsys):
    publish(f"{BUILD}.tar.gz", tar_of(f"{BUILD}/nats-server"))
    with ThreadPoolExecutor(4) as pool:
        (path,) = set(pool.map(lambda _: server_binary(), range(4)))
    assert (path.parent, path.read_bytes()) == (cache, PROGRAM)
    output = capsys.readouterr()
    assert (output.out, output.err.count("fetching nats-server")) == ("", 1)


def test_outdated_cache_is_replaced(publish, fake_server):
    cached = fake_server("cache", "2.10.0")
    publish(f"{BUILD}.tar.gz", tar_of(f"{BUILD}/nats-server"))
    assert server_binary() == cached
    assert cached.read_bytes() == PROGRAM


def test_release_is_tried_after_apt_fails(publish, monkeypatch):
    monkeypatch.setattr(debian, "is_debian", lambda: True)  # But PATH has no apt-get.
    with pytest.raises(ServerError, match=r"(?s)apt-get failed.*404.*MESH_NATS_SERVER"):
        server_binary()
    publish(f"{BUILD}.tar.gz", tar_of(f"{BUILD}/nats-server"))
    assert server_binary().read_bytes() == PROGRAM


def test_wrong_checksum_leaves_nothing_behind(publish, cache):
    archive = publish(f"{BUILD}.tar.gz", tar_of(f"{BUILD}/nats-server"))
    archive.write_bytes(tar_of(f"{BUILD}/nats-server", PROGRAM + b"# altered"))
    with pytest.raises(ServerError, match="does not match its checksum"):
        server_binary()
    assert {path.name for path in cache.iterdir()} <= {"fetch.lock"}


@pytest.mark.parametrize(
    ("name", "archive", "message"),
    [
        ("another-machine.tar.gz", b"", "no build for this machine"),
        (f"{BUILD}.tar.gz", b"no archive", "cannot unpack"),
        (f"{BUILD}.tar.gz", tar_of("README.md"), "cannot unpack"),
        (f"{BUILD}.tar.gz", tar_of(f"{BUILD}/nats-server", b"no program"), "cannot be run"),
    ],
    ids=["no build", "no archive", "no member", "no program"],
)
def test_unusable_release_is_refused(publish, name, archive, message):
    publish(name, archive)
    with pytest.raises(ServerError, match=message):
        server_binary()


def test_windows_release_is_a_zip(publish, monkeypatch, tmp_path):
    monkeypatch.setattr(platform, "system", lambda: "Windows")
    build, buffer = BUILD.replace("linux", "windows"), io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(f"{build}/nats-server.exe", PROGRAM)
    publish(f"{build}.zip", buffer.getvalue())
    assert release.fetch(tmp_path).read_bytes() == PROGRAM


def test_mirror_is_neither_the_security_one_nor_a_vendors():
    listing = (
        "http://mirror.invalid/debian-security/ bookworm-security\n"
        "http://vendor.invalid/apt/ bookworm\n"
        "http://mirror.invalid/debian/ bookworm\n"
        "http://mirror.invalid/debian/ bookworm-updates\n"
    )
    assert debian.choose_mirror(listing, "bookworm") == "http://mirror.invalid/debian/"
    with pytest.raises(ServerError, match="no Debian mirror"):
        debian.choose_mirror("", "bookworm")


def test_interrupted_apt_ends_the_fetch(publish, monkeypatch, tmp_path):
    publish(f"{BUILD}.tar.gz", tar_of(f"{BUILD}/nats-server"))
    monkeypatch.setattr(debian, "is_debian", lambda: True)
    monkeypatch.setenv("PATH", str(tmp_path))
    (tmp_path / "apt-get").write_text("#!/bin/sh\nexit 130\n")
    (tmp_path / "apt-get").chmod(0o755)
    with pytest.raises(ServerError, match="interrupted"):
        server_binary()


APT = """#!/bin/sh
case "$*" in
  indextargets*) echo "http://mirror.invalid/debian/ bookworm-updates" ;;
  *update*) while read -r line; do echo "$line"; done < sources.list > "{seen}"; {update} ;;
  *"download nats-server/testing") : > nats-server_2.15.1_amd64.deb ;;
esac
"""
DPKG = """#!/bin/sh
[ -f "$2" ] && /bin/mkdir -p "$3/usr/sbin" && /bin/cp "{program}" "$3/usr/sbin/"
"""


@pytest.fixture
def fake_debian(monkeypatch, tmp_path, fake_server):
    """Stand-ins for apt-get and dpkg. Gives the file in which apt's sources are noted."""

    def install(update=":"):
        seen, program = tmp_path / "seen", fake_server("packaged", "2.15.1")
        scripts = {"apt-get": APT, "dpkg": DPKG}
        for name, script in scripts.items():
            (tmp_path / name).write_text(script.format(seen=seen, update=update, program=program))
            (tmp_path / name).chmod(0o755)
        return seen

    system = {"ID": "debian", "VERSION_CODENAME": "bookworm"}
    monkeypatch.setattr(platform, "freedesktop_os_release", lambda: system)
    monkeypatch.setattr(debian, "is_debian", is_debian)
    monkeypatch.setenv("PATH", str(tmp_path))
    return install


def test_debians_package_comes_signed_from_the_mirror_in_use(fake_debian, cache):
    seen = fake_debian()
    assert server_binary().read_bytes() == PROGRAM
    assert seen.read_text().startswith("deb [signed-by=/usr/share/keyrings/debian-archive")
    assert seen.read_text().endswith("] http://mirror.invalid/debian/ testing main\n")
    assert {path.name for path in cache.iterdir()} <= {"fetch.lock", "nats-server"}


def test_apts_own_error_is_shown(fake_debian):
    fake_debian(update="echo 'no signature' >&2; exit 100")
    with pytest.raises(ServerError, match="apt-get failed: no signature"):
        server_binary()


def test_a_program_that_fails_is_refused_with_its_error(fake_server, monkeypatch):
    named = fake_server("named", "2.15.1")
    named.write_text("#!/bin/sh\necho 'libc is too old' >&2; exit 1\n")
    monkeypatch.setenv("MESH_NATS_SERVER", str(named))
    with pytest.raises(ServerError, match="cannot be run: libc is too old"):
        server_binary()
