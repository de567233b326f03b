"""The CPU time to read a table of 20 mixed columns. Usage: python -m benchmarks.tables [ROWS]"""

import csv
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from hornwork.tasks import Regress


def write_table(path: Path, rows: int) -> None:
    rng = np.random.default_rng(0)
    times = np.datetime64("2020-01-01") + rng.integers(10**8, size=rows).astype("timedelta64[s]")
    columns = {
        "id": np.arange(rows),
        **{f"real {n}": rng.normal(50, 20, rows).round(4) for n in range(8)},
        **{f"count {n}": rng.integers(10 ** (n + 1), size=rows) for n in range(3)},
        "sparse": np.where(rng.random(rows) < 0.3, "", rng.random(rows).round(2).astype(str)),
        **{f"kind {n}": [f"Kind {x}" for x in rng.integers(4**n, size=rows)] for n in range(1, 6)},
        "time": times.astype(str),
        "target": rng.normal(size=rows).round(5),
    }
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([columns, *zip(*columns.values(), strict=True)])


def main(rows: int = 200_000) -> None:
    with tempfile.TemporaryDirectory() as folder:
        write_table(path := Path(folder, "table.csv"), rows)
        start = time.process_time()
        Regress(data=str(path)).read_training(seed=0)
        print(f"Read {rows:,} rows in {time.process_time() - start:.1f} s of CPU time.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
