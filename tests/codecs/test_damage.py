"""One adapter turns the failures of other libraries into reports of damaged input."""

import pytest

from rlprep.errors import InputError
from rlprep.pipelines.codecs.damage import DamageError, library_decoding
from rlprep.pipelines.sources.tables.snapshot import reading_metadata
from rlprep.pipelines.sources.tables.spark_sink import _committed


class LibraryError(Exception):
    pass


@pytest.mark.parametrize("kind", [LibraryError, KeyError, AttributeError])
def test_whatever_a_library_raises_is_damage(kind):
    with pytest.raises(DamageError, match="bad bytes"), library_decoding():
        raise kind("bad bytes")
    with pytest.raises(InputError, match=r"cannot read the table: .*one.*two"), reading_metadata("the table"):
        raise kind("one\ntwo")


def test_a_mistake_in_rlprep_is_not_damage():
    with pytest.raises(AttributeError), reading_metadata("the table"):
        _committed(None)


@pytest.mark.parametrize("error", [MemoryError(), OSError(5, "disk"), TimeoutError()])
def test_a_failure_of_the_machine_is_not_damage(error):
    with pytest.raises(type(error)), reading_metadata("the table"):
        raise error
