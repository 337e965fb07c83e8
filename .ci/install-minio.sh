#!/usr/bin/env bash
# MinIO is an S3 server that enforces policies, which moto does not. It comes from conda-forge, by micromamba.
set -euo pipefail

folder="${RLPREP_PEERS:-${XDG_CACHE_HOME:-$HOME/.cache}/rlprep/peers}/minio"
if ! command -v micromamba >/dev/null; then
    echo "micromamba is not installed, so the tests of S3 policies will be skipped, or fail in CI" >&2
elif [[ ! -x $folder/bin/minio ]]; then
    micromamba create --quiet --yes --prefix "$folder" --channel conda-forge minio-server
fi
