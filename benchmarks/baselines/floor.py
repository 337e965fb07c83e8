"""Only decoding the log and encoding a dataset's rows with pyarrow. Usage: floor.py LOG_DIR OUT_DIR DATASET_DIR

It prints the seconds that those two took, which leave out starting Python and reading the rows to encode.
"""

import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

log, out, dataset = map(Path, sys.argv[1:])
shards = [pq.ParquetFile(file).read() for file in (dataset / "transitions").rglob("*.parquet")]
out.mkdir(parents=True)


def decode(file: Path) -> int:
    return sum(len(batch) for batch in pq.ParquetFile(file).iter_batches(16_384, use_threads=False))


def encode(part: int, table: pa.Table) -> None:
    pq.write_table(
        table,
        out / f"{part}.parquet",
        16_384,
        compression="zstd",
        compression_level=-1,
        use_dictionary=False,
        write_statistics=False,
    )


started = time.perf_counter()
with ThreadPoolExecutor(pa.cpu_count()) as pool:
    list(pool.map(decode, log.glob("*.parquet")))
    list(pool.map(encode, range(len(shards)), shards))
print(time.perf_counter() - started)
