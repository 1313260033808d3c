"""Reading a table beside pandas, and the commands on more rows than they hold."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
from benchmark_timing import race

from rbf_torch.tables import open_table, read_table

_ROWS_IN_A_GROUP = 1_000_000


def made_up(n_rows: int, seed: int) -> pd.DataFrame:
    """16 columns of numbers, and a target with noise of 0.1."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.normal(size=(n_rows, 16))).add_prefix("x")
    return frame.assign(y=np.sin(frame["x0"]) + frame["x1"] * frame["x2"] / 2 + 0.1 * random.normal(size=n_rows))


def reading(options: argparse.Namespace) -> None:
    def ours(path: Path, _seed: int) -> int:
        return len(read_table(path, ["y"]))

    def encoded(path: Path, _seed: int) -> int:
        return len(open_table(path, "y").x)

    def bare(path: Path, _seed: int) -> int:
        return len(pd.read_csv(path))

    numbers = made_up(1_000_000, 0).round(4)
    towns = np.random.default_rng(0).choice(["Oslo", "Lima", "Pune", "Kobe"], len(numbers))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "table.csv")
        for title, frame in {
            "100,000 rows of 17 numbers": numbers[:100_000],
            "1,000,000 rows of 17 numbers": numbers,
            "1,000,000 rows of 8 numbers, a category and a class": numbers.iloc[:, :8].assign(
                town=towns, y=np.where(numbers["y"] > 0, "yes", "no")
            ),
        }.items():
            frame.to_csv(path, index=False)
            readers = {"rbf-torch": ours, "and encoded": encoded, "read_csv": bare}
            runners = {name: partial(read, path) for name, read in readers.items()}
            race(f"Reading {title}", runners, float, "{:,.0f} rows", options.repeats)


def streaming(options: argparse.Namespace) -> None:
    print("rbf-torch fit --method ridge --centers 512, then predict, from Parquet of 16 columns")
    with tempfile.TemporaryDirectory() as folder:
        table, model, output = (str(Path(folder, name)) for name in ("table.parquet", "model.rbf", "out.csv"))
        for n_groups in (1, 10):
            with pq.ParquetWriter(table, pa.Schema.from_pandas(made_up(1, 0), preserve_index=False)) as file:
                for seed in range(n_groups):
                    file.write_table(pa.Table.from_pandas(made_up(_ROWS_IN_A_GROUP, seed), preserve_index=False))
            fit = ["fit", table, "--target", "y", "-o", model, "--method", "ridge", "--centers", "512", "--json"]
            for command in (fit, ["predict", model, table, "-o", output]):
                seconds, peak, printed = _measured(command, options.threads)
                score = f"   held-out RMSE {json.loads(printed)['held_out']['network']:.4f}" if printed else ""
                rows = n_groups * _ROWS_IN_A_GROUP
                print(f"  {command[0]:<8} N = {rows:>10,} {seconds:7.1f} s {peak / 1e6:6.0f} MB{score}", flush=True)


def _measured(arguments: list[str], threads: int) -> tuple[float, int, bytes]:
    """A command's seconds, the peak of its resident bytes, and what it printed."""
    start, peak, environment = time.perf_counter(), 0, psutil.Process().environ() | {"OMP_NUM_THREADS": str(threads)}
    command = [sys.executable, "-m", "rbf_torch", *arguments]
    with psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, env=environment) as process:
        while process.poll() is None:
            peak = max(peak, process.memory_info().rss)
            time.sleep(0.01)
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, command)
        return time.perf_counter() - start, peak, process.stdout.read()
