#!/usr/bin/env python3
"""Runs CPython's own tests bare, with perf events and with timers, and prints each test whose outcome differs.

Usage: tests/suites.py TAUT PYTHON [SUITE...]. That Python needs its `test` package.
"""

import os
import subprocess
import sys
import tempfile
from xml.etree import ElementTree

SUITES = [
    "test_threading",
    "test_thread",
    "test_threadsignals",
    "test_signal",
    "test_subprocess",
    "test_fork1",
    "test_wait4",
    "test_posix",
    "test_select",
    "test_poll",
    "test_epoll",
    "test_eintr",
    "test_faulthandler",
    "test_multiprocessing_fork",
    "test_multiprocessing_spawn",
    "test_multiprocessing_forkserver",
]


def outcomes(prefix, python, suite):
    with tempfile.TemporaryDirectory() as folder:
        options = ["--timeout=900", "--use=all,-network,-urlfetch", "--junit-xml", f"{folder}/out.xml"]
        command = [*prefix, python, "-m", "test", *options, suite]
        done = subprocess.run(command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, check=False)
        if not os.path.exists(f"{folder}/out.xml"):
            sys.exit(f"{command} gave no results:\n{(done.stdout + done.stderr).decode()[-2000:]}")
        cases = ElementTree.parse(f"{folder}/out.xml").iter("testcase")
        bad = ("failure", "error", "skipped")
        return {case.get("name"): next((part.tag for part in case if part.tag in bad), "passed") for case in cases}


def main(taut, python, *suites):
    differences = 0
    for suite in suites or SUITES:
        bare = outcomes([], python, suite)
        print(f"{suite}: {list(bare.values()).count('passed')} of {len(bare)} pass bare", flush=True)
        for sampler in ("--enable=perf-events", "--disable=perf-events"):
            recorded = outcomes([taut, "record", "-q", sampler, "--"], python, suite)
            for name in sorted(bare.keys() | recorded.keys()):
                if bare.get(name) != recorded.get(name):
                    differences += 1
                    print(f"  {name}: {bare.get(name)} bare, {recorded.get(name)} with {sampler}", flush=True)
    return differences > 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
