"""Starts the Python workers of a local Spark from the installed pyspark.

Spark puts archives first on their path. Each worker would compile pyspark from those, and each task list them again.
"""

import sys

if __name__ == "__main__":
    sys.path[:] = [entry for entry in sys.path if "pyspark" not in entry or not entry.endswith((".zip", ".jar"))]
    sys.path_importer_cache.clear()
    from pyspark.daemon import manager

    manager()
