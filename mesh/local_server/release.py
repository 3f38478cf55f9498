"""Fetch nats-server from its makers' release, checked against their SHA256SUMS."""

import hashlib
import http.client
import io
import platform
import tarfile
import urllib.error
import urllib.request
import zipfile
from pathlib import Path

from mesh.errors import ServerError

VERSION = "2.15.1"
BASE_URL = "https://github.com/nats-io/nats-server/releases/download"
_TIMEOUT_SECONDS = 30
# Where Python's name for a processor differs from the release's.
_ARCHITECTURES = {
    "x86_64": "amd64",
    "aarch64": "arm64",
    "armv6l": "arm6",
    "armv7l": "arm7",
    "i386": "386",
    "i686": "386",
    "x86": "386",
}


def fetch(scratch: Path, base_url: str = BASE_URL) -> Path:
    """Unpack this machine's build into the folder `scratch`, and return the program's path."""
    system, machine = platform.system().lower(), platform.machine().lower()
    build = f"nats-server-v{VERSION}-{system}-{_ARCHITECTURES.get(machine, machine)}"
    suffix, program = (
        (".zip", "nats-server.exe") if system == "windows" else (".tar.gz", "nats-server")
    )
    archive = _verified(f"{base_url}/v{VERSION}", build + suffix)
    try:
        content = _unpack(io.BytesIO(archive), suffix, f"{build}/{program}")
    except (KeyError, EOFError, tarfile.TarError, zipfile.BadZipFile) as error:
        raise ServerError(f"cannot unpack {program} from {build}{suffix}: {error}") from error
    path = scratch / program
    path.write_bytes(content)
    path.chmod(0o755)
    return path


def _verified(release_url: str, name: str) -> bytes:
    lines = _download(f"{release_url}/SHA256SUMS").decode(errors="replace").splitlines()
    digests = [line.split()[0] for line in lines if line.endswith((f" {name}", f" *{name}"))]
    if not digests:
        raise ServerError(f"the release has no build for this machine ({name})")
    archive = _download(f"{release_url}/{name}")
    if hashlib.sha256(archive).hexdigest() != digests[0]:
        raise ServerError(f"{name} does not match its checksum in SHA256SUMS")
    return archive


def _download(url: str) -> bytes:
    try:
        with urllib.request.urlopen(url, timeout=_TIMEOUT_SECONDS) as response:
            return bytes(response.read())
    except urllib.error.HTTPError as error:
        with error:  # It is also an open response.
            raise ServerError(f"cannot download {url}: {error}") from error
    except (OSError, http.client.HTTPException) as error:
        raise ServerError(f"cannot download {url}: {error}") from error


def _unpack(archive: io.BytesIO, suffix: str, member: str) -> bytes:
    if suffix == ".zip":
        with zipfile.ZipFile(archive) as zipped:
            return zipped.read(member)
    with tarfile.open(fileobj=archive) as opened:
        if (file := opened.extractfile(member)) is None:
            raise KeyError(member)
        return file.read()
