"""Starts the Python workers of a local Spark from the installed pyspark.

Spark puts archives first on their path. Each worker would compile pyspark from those, and each task list them again.
"""

import gc
import sys
from importlib import import_module

from rlprep.pipelines.engines.worker import spare_pandas

if __name__ == "__main__":
    sys.path[:] = [entry for entry in sys.path if "pyspark" not in entry or not entry.endswith((".zip", ".jar"))]
    sys.path_importer_cache.clear()
    spare_pandas()
    import_module("pyspark.worker")
    import_module("rlprep.pipelines.engines.spark")
    gc.freeze()  # Spark collects after every task
    gc.set_threshold(200_000)
    import_module("pyspark.daemon").manager()
