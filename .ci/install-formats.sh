#!/usr/bin/env bash
# Makes one environment for each library that opens an export or is timed against a reader. Their pins conflict.
# Tests and benchmarks look for them in $RLPREP_PEERS.
set -euo pipefail

peers="${RLPREP_PEERS:-${XDG_CACHE_HOME:-$HOME/.cache}/rlprep/peers}"
mkdir -p "$peers"

make_peer() {
    local folder="$peers/$1"
    shift
    [[ -f "$folder/installed" && "$(cat "$folder/installed")" == "$*" ]] && return
    rm -rf "$folder"
    python -m venv --without-pip "$folder"
    python -m pip --python "$folder/bin/python" install --quiet --no-compile --disable-pip-version-check "$@"
    echo "$*" > "$folder/installed"
}

make_peer tfds tensorflow-cpu tensorflow-datasets envlogger==1.2 importlib_resources pillow &
tfds=$!
make_peer minari "minari[hdf5,arrow]" pillow &
minari=$!
make_peer imitation imitation==1.0.1 torch==2.13.0 "datasets<5"
wait "$tfds"
wait "$minari"
