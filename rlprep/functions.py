"""Holds a function of the user's, so that it can run in any worker. Nothing is imported until it is loaded."""

import sys
import types
from collections.abc import Callable, Sequence
from importlib import import_module
from pathlib import Path
from threading import RLock
from typing import Any

import xxhash

from rlprep.errors import InputError

_ONE_IMPORT = RLock()


class UserFunction:
    """Stands for `module:function` or for a callable. A module is looked for in `folders` before it is imported.

    A file from those folders travels as its source, and a callable as cloudpickle's bytes, so workers need no copy.
    """

    def __init__(self, key: str, given: str | Callable[..., Any], folders: Sequence[Path]) -> None:
        self._key, self._folders = key, [str(folder.absolute()) for folder in folders]
        self._function = None if isinstance(given, str) else given
        self._source: bytes | None = None
        self._pickled: bytes | str | None = None  # or why the callable could not be pickled
        # A manifest stores the function under these two names.
        if isinstance(given, str):
            self.__module__, _, self.__qualname__ = given.strip().partition(":")
        else:
            self.__module__ = getattr(given, "__module__", "")
            self.__qualname__ = getattr(given, "__qualname__", type(given).__name__)
        name = self.__module__.removesuffix(".py")
        files = (Path(folder, f"{name}.py") for folder in self._folders if self._function is None and "." not in name)
        self.file = next((str(file) for file in files if name.isidentifier() and file.is_file()), None)

    def __repr__(self) -> str:
        return f"{self.__module__}:{self.__qualname__}"

    def __call__(self, *arguments: Any) -> Any:
        return self.load()(*arguments)

    def __getstate__(self) -> dict[str, Any]:
        import cloudpickle

        state = vars(self) | {"_function": None}
        if not self._source and not self._pickled and self._function:
            try:
                state["_pickled"] = cloudpickle.dumps(self._function)
            except Exception as error:  # only a task that calls it needs to fail
                state["_pickled"] = f"{type(error).__name__}: {error}"
        return state

    def load(self) -> Callable[..., Any]:
        """Return the function, or raise `InputError`."""
        if isinstance(self._pickled, str):
            raise InputError(
                f"{self._key} cannot be sent to the workers ({self._pickled}).\n"
                "Open connections and locks inside the function, or build with one worker."
            )
        with _ONE_IMPORT:
            try:
                self._function = self._function or self._imported()
            except (Exception, SystemExit) as error:
                folders = " or ".join(dict.fromkeys(self._folders))
                raise InputError(
                    f"{self._key} is {self!r}, which cannot be loaded: {type(error).__name__}: {error}\n"
                    f"Write module:function, for a module that is installed or lies in {folders}."
                ) from error
            return self._function

    def _imported(self) -> Callable[..., Any]:
        if not self._pickled or self.__module__.partition(".")[0] not in sys.modules:
            sys.path += [folder for folder in self._folders if folder not in sys.path]  # for what it imports in turn
        if isinstance(self._pickled, bytes):
            found = import_module("cloudpickle").loads(self._pickled)
        elif not self.__qualname__:
            raise ValueError("it names no function")
        else:
            found = self._module_in(self.file) if self.file else import_module(self.__module__)
            for name in self.__qualname__.split("."):
                found = getattr(found, name)
        if not callable(found):
            raise TypeError("it is not a function")
        return found

    def _module_in(self, file: str) -> types.ModuleType:
        """Run a file once in each process. Its name goes by its source, since two specs may each have a prep.py."""
        self._source = self._source or Path(file).read_bytes()
        name = f"{Path(file).stem}_{xxhash.xxh3_64_hexdigest(file.encode() + self._source)}"
        if name not in sys.modules:
            module = sys.modules[name] = types.ModuleType(name)
            module.__file__ = file
            try:
                exec(compile(self._source, file, "exec"), vars(module))
            except BaseException:
                del sys.modules[name]
                raise
        return sys.modules[name]
