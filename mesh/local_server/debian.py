"""Fetch nats-server from Debian's `testing` suite, without root and without touching the system.

Debian 12's own package is too old. The one in `testing` needs only libc 2.34, so it runs there.
"""

import platform
import signal
import subprocess
from pathlib import Path

from mesh.errors import ServerError

_KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"
_TIMEOUT_SECONDS = 600


def is_debian() -> bool:
    try:
        return platform.freedesktop_os_release()["ID"] == "debian"
    except OSError:
        return False


def fetch(scratch: Path) -> Path:
    """Unpack the package under the empty folder `scratch`, and return the program's path."""
    for name in ("lists/partial", "cache", "sources.d"):
        (scratch / name).mkdir(parents=True)
    source = f"deb [signed-by={_KEYRING}] {_mirror(scratch)} testing main\n"
    (scratch / "sources.list").write_text(source)
    # The system's hooks would act on the system's lists. Only a file can clear them.
    (scratch / "apt.conf").write_text(
        "#clear APT::Update::Pre-Invoke;\n"
        "#clear APT::Update::Post-Invoke;\n"
        "#clear APT::Update::Post-Invoke-Success;\n"
    )
    apt: list[str | Path] = [
        "apt-get",
        "--quiet",
        f"--config-file={scratch / 'apt.conf'}",
        f"--option=Dir::Etc::SourceList={scratch / 'sources.list'}",
        f"--option=Dir::Etc::SourceParts={scratch / 'sources.d'}",
        f"--option=Dir::State::Lists={scratch / 'lists'}",
        f"--option=Dir::Cache={scratch / 'cache'}",
        "--option=Acquire::Languages=none",
        "--option=APT::Default-Release=",
    ]
    _run([*apt, "update", "--error-on=any"], scratch)
    _run([*apt, "download", "nats-server/testing"], scratch)
    _run(["dpkg", "-x", *scratch.glob("nats-server_*.deb"), "package"], scratch)
    return scratch / "package/usr/sbin/nats-server"


def _mirror(scratch: Path) -> str:
    # Without --no-release-info, a machine that never ran `apt-get update` lists nothing.
    listing = _run(
        ["apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI) $(RELEASE)"],
        scratch,
    )
    return choose_mirror(listing, platform.freedesktop_os_release().get("VERSION_CODENAME", ""))


def choose_mirror(listing: str, codename: str) -> str:
    """Pick Debian's archive among lines of `address suite`, which include other vendors'."""
    sources = [line.rsplit(" ", 1) for line in listing.splitlines() if "security" not in line]
    # Vendors name their suites after Debian's too, but hardly any has one for updates.
    for wanted in (f"{codename}-updates", "stable-updates", codename, "stable", "testing", "sid"):
        for address, suite in sources:
            if suite == wanted:
                return address
    raise ServerError("apt's sources name no Debian mirror")


def _run(command: list[str | Path], scratch: Path) -> str:
    try:
        answer = subprocess.run(
            command,
            cwd=scratch,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=_TIMEOUT_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise ServerError(f"{command[0]} failed: {error}") from error
    if answer.returncode in (-signal.SIGINT, 128 + signal.SIGINT):
        # Ctrl-C reaches apt but not this thread, which would go on to the next source.
        raise InterruptedError("the fetch was interrupted")
    if answer.returncode != 0:
        raise ServerError(f"{command[0]} failed: {answer.stderr.strip()}")
    return answer.stdout
