"""This adapter holds every trick by which rlprep shortens the import of Great Expectations.

A plain import takes over four seconds, which is longer than many builds. Nearly all of that goes to databases, clouds,
charts and expectations that rlprep's own suite never uses, and the library has no setting to leave them out.
"""

import gc
import re
import sys
from functools import cache
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from rlprep.errors import RunError

# The library works without these packages, so it can be told that they are not installed.
_BACKENDS = ("sqlalchemy", "pyspark", "boto3", "botocore")
_OTHER_OPTIONAL = ("azure", "bottleneck", "google", "numexpr", "pyarrow", "snowflake")
# The library imports these modules in any case, so empty ones must stand in for them.
_UNUSED = re.compile(
    r"""(altair|jsonschema|mistune|requests|scipy)\b
    | great_expectations\.(
        checkpoint | experimental | metrics | render\.(view|renderer\.(?!renderer))
        | expectations\.core\.expect_(?!column_(min|max|sum)_to_be_between)
        | expectations\.metrics\.(column_map|column_pair|multicolumn|query)
        | datasource\.fluent\.(
            (?!pandas_datasource)\w+_datasource | pandas_(?!datasource) | fabric | data_asset\.path\.(pandas|spark)
        )
    )""",
    re.VERBOSE,
)
_hidden: list[str] = []


def skip_backends() -> None:
    """Make the import leave out databases and clouds, which halves its time. Every expectation still works on pandas.

    The library then lacks them for good, so only a process that belongs to rlprep may call this.
    """
    _hidden.extend(_BACKENDS)


def skip_unused_parts() -> None:
    """Make the import leave out all that rlprep's own suite does not need. The process is then fit for nothing else."""
    skip_backends()
    sys.modules.update(dict.fromkeys(_OTHER_OPTIONAL))  # type: ignore[arg-type]
    sys.meta_path.insert(0, _EmptyModules())


@cache
def import_great_expectations() -> Any:
    hidden = {name: None for name in _hidden if name not in sys.modules}
    was_collecting = gc.isenabled()
    sys.modules.update(hidden)  # type: ignore[arg-type]
    gc.disable()  # The import makes a million objects and no garbage.
    try:
        return import_module("great_expectations")
    except SystemExit:  # pyspark exits with status 0 if it is imported this way and lacks a dependency.
        raise RunError("importing Great Expectations ended the process.\nRun: pip install grpcio-status") from None
    finally:
        for name in hidden:
            del sys.modules[name]
        if _hidden:  # The process is rlprep's own, so later collections may pass over all that it has loaded.
            gc.freeze()
        if was_collecting:
            gc.enable()


class _EmptyModules:
    """This import hook replaces each unused module by one in which every name is a class that does nothing."""

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        return ModuleSpec(name, self, is_package=True) if _UNUSED.match(name) else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        def empty_class(name: str) -> type:
            if name.startswith("__"):
                raise AttributeError(name)
            return type(name, (), {})

        vars(module)["__getattr__"] = empty_class
