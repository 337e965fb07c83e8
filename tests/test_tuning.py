import subprocess
import sys

PROGRAM = """
import sys
from rlprep.tuning import defer_pandas, load_pandas_for, tune_process
assert "pyarrow" not in sys.modules and "numpy" not in sys.modules
tune_process()
defer_pandas()
import pyarrow as pa
times = pa.table({"t": pa.array([1], pa.timestamp("ns")), "x": [1.5]})
load_pandas_for(times.select(["x"]).schema)
print("pandas" in sys.modules)
load_pandas_for(times.schema)
print(times["t"][0].as_py().nanosecond, len(times.to_pandas()))
"""


def test_pandas_is_imported_only_for_nanoseconds_and_then_works():
    assert subprocess.check_output([sys.executable, "-c", PROGRAM], text=True).split() == ["False", "1", "1"]
