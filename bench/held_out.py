"""Predictions on programs that were chosen after the replay was finished. Nothing may be tuned to them."""

import shutil

from harness import Bench
from predictions import PYTHON, SOURCES, TORCH_PYTHON, Case, prepare, run_cases, shell

# PostgreSQL refuses to run as root.
AS_USER = "unshare --map-user=1000"
POSTGRES = f"""
{AS_USER} postgres -D database -k $PWD -h '' 2>/dev/null &
until pg_isready -qh $PWD; do sleep 0.01; done
pgbench -h $PWD -U bench -n -c2 -j2 -t40 -D rows=$((8 * (100 - LESS) / 100)) -f query.sql postgres
kill -INT $!; wait
"""
REDIS = """
rm -f redis.sock
redis-server --port 0 --unixsocket redis.sock --save '' >/dev/null &
until [ -S redis.sock ]; do sleep 0.01; done
seq -f 'INCR key%.0f' 25000 | ./job target 0.03 $LESS lines | redis-cli -s redis.sock >/dev/null
kill $!; wait
"""
LAMMPS = f"lmp -in {SOURCES}/melt.lmp -var every $((200 / (100 - LESS))) -sf omp -pk omp 2 -log none -screen none"
PYTEST = f"{PYTHON} -m pytest -q -n2 -p no:cacheprovider {SOURCES}/suite.py"
MANIFEST = """
[package]
name = "runtimes"
edition = "2024"
[[bin]]
name = "runtimes"
path = "runtimes.rs"
[dependencies]
rayon = "1"
tokio = { version = "1", features = ["rt-multi-thread", "sync", "time"] }
"""


def rust(title: str, runtime: str) -> Case:
    return Case(title, lambda less: ["target/release/runtimes", runtime, str(less)], target="runtimes::target")


CASES = [
    shell("PostgreSQL under pgbench", POSTGRES, target="md5_text"),
    shell("LAMMPS with OpenMP", LAMMPS, target="LAMMPS_NS::FixAveTime::invoke_vector"),
    rust("Rayon", "rayon"),
    rust("Tokio", "tokio"),
    shell("Redis behind a pipeline", REDIS),
    shell("pigz behind a pipeline", "seq 3000000 | ./job target 0.0002 $LESS lines | pigz -p2 >/dev/null"),
    shell("pytest with xdist", PYTEST),
    shell("gRPC", f"exec {PYTHON} -m frameworks grpc", has_region=True),
    shell("SciPy's differential evolution", f"exec {PYTHON} -m frameworks evolution", has_region=True),
    shell("PyTorch's DataLoader", f"exec {TORCH_PYTHON} -m frameworks loader", has_region=True),
]


def prepare_held_out(bench: Bench) -> None:
    prepare(bench)
    shutil.copy(SOURCES / "runtimes.rs", bench.folder)
    (bench.folder / "Cargo.toml").write_text(MANIFEST)
    bench.run(["cargo", "build", "--release", "--target-dir", "target"])
    table = "create table texts as select repeat('x', 1000000) as body"
    bench.run(["sh", "-c", f"{AS_USER} initdb -NU bench database"])
    bench.run(["sh", "-c", f'echo "{table}" | {AS_USER} postgres --single -D database postgres'])
    queries = "select count(md5(body)) from texts, generate_series(1, :rows);\n"
    (bench.folder / "query.sql").write_text(queries + "select sum(n) from generate_series(1, 50000) as n;\n")


def predictions_held_out(bench: Bench) -> None:
    prepare_held_out(bench)
    run_cases(bench, "programs that were held out", CASES)
