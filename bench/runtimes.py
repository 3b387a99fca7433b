"""Known shares and whole stacks in each runtime that is on the PATH."""

import shutil
import sys
from dataclasses import dataclass

from harness import ROOT, Bench, show, spread

SOURCES = ROOT / "tests/programs/runtimes"
PROJECT = '<Project Sdk="Microsoft.NET.Sdk"><PropertyGroup><OutputType>Exe</OutputType><UseAppHost>false</UseAppHost>'
PROJECT += "<TargetFramework>net$(BundledNETCoreAppTargetFrameworkVersion)</TargetFramework></PropertyGroup></Project>"
XLA = "import jax; f = jax.jit(lambda x: jax.numpy.sin(x).cumsum(0) * x); x = jax.numpy.ones((2000, 2000))\n"
XLA += "for _ in range(40): f(x).block_until_ready()"


@dataclass
class Runtime:
    title: str
    check: str
    """A line of shell that fails if the runtime is missing."""
    command: str
    build: str = ":"
    prefix: str = ""


RUNTIMES = [
    Runtime("Go", "go version", "./shares", "go build -ldflags='-s -w' -o shares shares.go", "main."),
    Runtime("Java", "javac -version", "java Shares", "javac Shares.java", "Shares."),
    Runtime(
        "Node", "node -v", "node --no-turbo-inlining --perf-basic-prof --interpreted-frames-native-stack shares.cjs"
    ),
    Runtime("Julia", "julia -v", "julia shares.jl"),
    Runtime(
        ".NET",
        "dotnet --version",
        "env DOTNET_PerfMapEnabled=3 dotnet out/shares.dll",
        f"echo '{PROJECT}' > shares.csproj && dotnet build --disable-build-servers -c Release -o out --source .",
        "Shares.",
    ),
    Runtime("Numba", "python3 -c 'import numba'", "python3 shares.py numba"),
    Runtime("Greenlets", "python3 -c 'import greenlet'", "python3 shares.py greenlet"),
    Runtime("PyInstaller", "pyinstaller -v", "dist/shares", "pyinstaller --onefile --exclude numba shares.py"),
    Runtime("Cython", "cythonize --help", "python3 -c 'import shares'", "CFLAGS='-O2 -g' cythonize -i -3 shares.pyx"),
    Runtime(
        "Fortran", "gfortran --version", "./shares", "gfortran -O1 -fno-inline -g shares.f90 -o shares", "solver::"
    ),
]


def has(bench: Bench, check: str) -> bool:
    return bench.run(["sh", "-c", f"{check} >/dev/null 2>&1; echo $?"]).strip() == "0"


def measure(bench: Bench, runtime: Runtime) -> tuple[float, float]:
    """The error of `heavy`'s share in points, and the percentage of whole stacks."""
    bench.run(bench.record(["sh", "-c", f"exec {runtime.command}"]))
    report = bench.report()
    heavy, light = (
        sum(row["total_seconds"] for row in report["functions"] if row["name"] == runtime.prefix + name)
        for name in ("heavy", "light")
    )
    if not heavy:
        sys.exit(f"{runtime.title} has no function {runtime.prefix}heavy.")
    return abs(100 * heavy / (heavy + light) - 75), 100 * report["stacks"]["reach_root"] / report["stacks"]["samples"]


def runtimes(bench: Bench) -> None:
    shutil.copytree(SOURCES, bench.folder, dirs_exist_ok=True)
    for runtime in RUNTIMES:
        if not has(bench, runtime.check):
            show(runtime.title, "not on the PATH")
            continue
        bench.run(["sh", "-c", runtime.build])
        errors, whole = zip(*(measure(bench, runtime) for _ in range(bench.rounds)), strict=True)
        show(runtime.title, f"{spread(errors, 1)} points off; {spread(whole, 1)}% of stacks whole")
    if has(bench, "python3 -c 'import jax'"):
        bench.run(bench.record(["python3", "-c", XLA]))
        rows = [row for row in bench.report()["functions"] if row["module"] == "generated code"]
        named = sum(row["self_seconds"] for row in rows if not row["name"].startswith("["))
        show("XLA's code that has a name", f"{100 * named / sum(row['self_seconds'] for row in rows):.1f}%")
