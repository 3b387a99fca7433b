"""Finds the ranks that spend least time in MPI, and so keep the others waiting, in a Parquet export.

    taut export job.rec --format parquet -o job.parquet
    python slowest_ranks.py job.parquet

It asks DuckDB, and then a Dask cluster on this machine. Give `Client` a scheduler's address to use a larger one.
"""

import sys

import dask.dataframe
import duckdb
from dask.distributed import Client, LocalCluster


def with_duckdb(folder: str) -> dict[int, int]:
    query = """
        SELECT rank, sum(duration_ns) FROM read_parquet(?, hive_partitioning = true)
        WHERE category = 'mpi' GROUP BY rank
    """
    return dict(duckdb.execute(query, [f"{folder}/spans/*/*.parquet"]).fetchall())


def with_dask(folder: str) -> dict[int, int]:
    cluster = LocalCluster(n_workers=2, host="127.0.0.1", dashboard_address=None)
    with cluster, Client(cluster):
        spans = dask.dataframe.read_parquet(f"{folder}/spans", columns=["rank", "category", "duration_ns"])
        sums = spans[spans.category == "mpi"].groupby("rank", observed=True).duration_ns.sum().compute()
    return {int(rank): int(ns) for rank, ns in sums.items()}


if __name__ == "__main__":
    for engine in (with_duckdb, with_dask):
        for rank, ns in sorted(engine(sys.argv[1]).items(), key=lambda pair: pair[1])[:5]:
            print(f"{engine.__name__}: rank {rank} spends {ns / 1e9:.6f} s in MPI")
