"""This module copes with disks that cannot lock a file, such as some mounts of NFS, Lustre and buckets."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile

from filelock import FileLock, SoftFileLock

_NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)
_WAIT_SECONDS = 60


def has_locks(folder: str) -> bool:
    """Tell whether the disk of this folder can lock a file. The folder is made if it is not there."""
    try:
        import fcntl
    except ImportError:  # Windows always can
        return True
    Path(folder).mkdir(parents=True, exist_ok=True)
    with TemporaryFile(dir=folder, prefix=".") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            if error.errno not in _NO_LOCKS:
                raise
            return False
    return True


@contextmanager
def alone(lock: Path) -> Iterator[None]:
    """Keep other processes out for a moment. With no locks, the lock is a file that only one of them can create."""
    with FileLock(lock) if has_locks(str(lock.parent)) else SoftFileLock(lock, timeout=_WAIT_SECONDS):
        yield
