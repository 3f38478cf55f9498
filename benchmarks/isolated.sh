#!/bin/sh
# Runs a command with no network but loopback: Restate looks for new releases, and has no switch.
set -eu
user=""
[ "$(id -u)" = 0 ] || user="--map-current-user --keep-caps"
exec unshare --net $user sh -c 'ip link set lo up && exec "$@"' sh "$@"
