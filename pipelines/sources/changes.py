"""A file that changes during a build must fail it, since its tasks may have read parts of different contents."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from rlprep.errors import InputError, listing
from rlprep.pipelines.sources.base import File, InputSplit
from rlprep.pipelines.sources.locations import ask_each, info_of
from rlprep.storage import open_file

Stamp = tuple[object, ...]  # begins with the size; empty if the file is gone


class Watch:
    """A watch records the state of files before their first byte is read, and compares it later.

    Only the driver looks, so it works for every kind of input split, and machines need not agree on times or inodes.
    """

    def __init__(self, files: Iterable[File]) -> None:
        self._sizes = {file.path: file.size for file in files}
        self._stamps = dict(zip(self._sizes, ask_each(_stamp, list(self._sizes)), strict=True))

    def narrow(self, input_splits: Iterable[InputSplit]) -> None:
        """Forget the files that no input split reads, such as a server's own log. One may read a whole folder."""
        paths = {input_split.path for input_split in input_splits}
        folders = tuple(f"{path}/" for path in paths.difference(self._sizes))
        self._sizes = {path: size for path, size in self._sizes.items() if path in paths or path.startswith(folders)}

    @contextmanager
    def unchanged(self) -> Iterator[None]:
        """Fail if a file has changed by the end of the block."""
        with self.explaining():
            yield
        self._check()

    @contextmanager
    def explaining(self) -> Iterator[None]:
        """If the block fails and a file has changed, report the change, since the failure is then likely its effect."""
        try:
            yield
        except Exception:
            self._check()
            raise

    def _check(self) -> None:
        now = zip(self._sizes.items(), ask_each(_stamp, list(self._sizes)), strict=True)
        if changed := [path for (path, size), stamp in now if stamp != self._stamps[path] or stamp[:1] != (size,)]:
            raise InputError(
                f"{listing(changed, 3)} changed during the build, so the rows that were read may not belong together.\n"
                "Build again once it is written, or leave the files that are still being written out of the input."
            )


def _stamp(location: str) -> Stamp:
    """Return what identifies a file's contents. Size and time alone miss `cp -p`, and S3 counts whole seconds."""
    try:
        if "://" not in location:
            status = Path(location).stat()
            return status.st_size, status.st_mtime_ns, status.st_ctime_ns
        if not location.startswith("s3://"):
            info = info_of(location)
            return (info.size, info.mtime_ns) if info.is_file else ()
        with open_file(location) as file:
            return file.size(), *map(file.metadata().get, ("ETag", "Last-Modified"))
    except FileNotFoundError:
        return ()
