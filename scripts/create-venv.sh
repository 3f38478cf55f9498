#!/bin/sh
# Create .venv, with pip in it, from the given Python. Needs no root.
set -eu
python=$1

if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
    echo "mesh needs Python 3.11 or newer. Name one with: make PYTHON=/path/to/python3" >&2
    exit 1
fi

if "$python" -c 'import ensurepip' 2>/dev/null; then
    exec "$python" -m venv .venv
fi

# Debian leaves ensurepip out of python3. Its wheel of pip is a package that anyone can download,
# given private package lists, and pip can install itself from that wheel.
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
mkdir -p "$scratch/lists/partial" "$scratch/cache"
private_apt() {
    apt-get -o Dir::State::Lists="$scratch/lists" -o Dir::Cache="$scratch/cache" "$@"
}
if ! (
    cd "$scratch" &&
        { private_apt update || true; } && # One broken source need not be the one with pip.
        private_apt download python3-pip-whl &&
        dpkg -x python3-pip-whl_*.deb .
) >"$scratch/log" 2>&1; then
    tail -n 3 "$scratch/log" >&2
    echo "This Python cannot create a virtual environment. Run: sudo apt-get install python3-venv" >&2
    exit 1
fi
wheel=$(echo "$scratch"/usr/share/python-wheels/pip-*.whl)
"$python" -m venv --without-pip .venv
.venv/bin/python "$wheel/pip" install --quiet --no-index "$wheel"
