#!/usr/bin/env bash
# The tests hand batches to the real tianshou. Its own pins would downgrade pandas, so its imports are listed here.
set -euo pipefail

install() { python -m pip install --quiet --no-compile --disable-pip-version-check "$@"; }

install --no-deps tianshou==2.1.0
install --no-warn-conflicts deepdiff gymnasium h5py matplotlib numba overrides pettingzoo sensai-utils tensorboard
