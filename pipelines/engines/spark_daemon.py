"""This program starts the Python workers of rlprep's local Spark, with pyspark and rlprep already imported.

Spark puts its zip archives first on the workers' path. Each worker would compile pyspark from them, and each task would
list them again, so this program uses the installed pyspark instead.
"""

import gc
import sys
from importlib import import_module

from rlprep.tuning import defer_pandas

if __name__ == "__main__":
    sys.path[:] = [entry for entry in sys.path if "pyspark" not in entry or not entry.endswith((".zip", ".jar"))]
    sys.path_importer_cache.clear()
    defer_pandas()
    import_module("pyspark.worker")
    import_module("rlprep.pipelines.engines.spark")
    gc.freeze()  # Spark collects after every task
    gc.set_threshold(200_000)
    import_module("pyspark.daemon").manager()
