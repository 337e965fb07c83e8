"""Calls into the environments that .ci/install-formats.sh makes, where the formats' own libraries are."""

import os
import pickle
import subprocess
import tempfile
from pathlib import Path

_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
PEERS = Path(os.environ.get("RLPREP_PEERS") or _CACHE / "rlprep" / "peers")
_OFFLINE = {"HF_HUB_OFFLINE": "1", "NO_GCE_CHECK": "true", "TF_CPP_MIN_LOG_LEVEL": "3"}


def is_installed(peer):
    return (PEERS / peer / "installed").exists()


def call(peer, jobs):
    """Run `{key: (function, arguments...)}` from in_<peer>.py in one process, and give the results by key."""
    with tempfile.TemporaryDirectory() as scratch:
        exchange = Path(scratch, "exchange")
        exchange.write_bytes(pickle.dumps(jobs))
        command = [PEERS / peer / "bin" / "python", Path(__file__).with_name("serve.py"), f"in_{peer}", exchange]
        done = subprocess.run(command, env=os.environ | _OFFLINE | {"HF_HOME": scratch}, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr[-4000:]
        return pickle.loads(exchange.read_bytes())
