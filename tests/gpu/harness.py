"""What the checks on both vendors' GPUs share. CHECK_KEEP names a folder in which to leave recordings and traces."""

import json
import os
import subprocess
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
TAUT = Path(os.environ.get("TAUT", ROOT / "target/release/taut")).resolve()
_scratch = tempfile.TemporaryDirectory()
SCRATCH = Path(_scratch.name)
FOLDER = Path(os.environ.get("CHECK_KEEP", SCRATCH))


def record(name, command, status=0, options=()):
    path = FOLDER / f"{name}.rec"
    run = subprocess.run([TAUT, "record", "-qfo", path, *options, "--", *command], stdout=subprocess.PIPE, timeout=200)
    assert run.returncode == status, run
    return path, run.stdout


def report(path, *options):
    return json.loads(subprocess.check_output([TAUT, "report", path, "--json", *options]))


def spans(summary, category):
    return {span["name"]: span for span in summary["spans"] if span["category"] == category}
