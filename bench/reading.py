"""Exports beside babeltrace2, and the page over a long recording."""

import json
import shutil
import subprocess
import time
from pathlib import Path
from statistics import median

from harness import ROOT, Bench, Command, ratios, show, spread

# From the whole run down to 100 ns, and out again.
ZOOM = """
const [first, times] = [Date.now(), []];
await page.locator(".preview").waitFor({ state: "detached" });
await drawn();
const whole = Date.now();
for (const key of "w".repeat(26) + "s".repeat(26))
  times.push(await page.evaluate((key) => new Promise((done) => {
    const [lanes, start] = [document.querySelector(".lanes"), performance.now()];
    lanes.dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true }));
    if (lanes.dataset.shown) return done(null);
    new MutationObserver(() => done(performance.now() - start)).observe(lanes, { attributeFilter: ["data-shown"] });
  }), key));
return [first, whole, times.filter(Boolean)];
"""


def record_regions(bench: Bench, millions: int) -> None:
    bench.run(bench.record([bench.build("regions"), str(millions * 1_000_000)]))


def exports(bench: Bench) -> None:
    def export(name: str, output: str) -> Command:
        return [bench.taut, "export", "bench.rec", "--format", name, "-fo", output]

    record_regions(bench, 10)
    bench.run(export("ctf", "read.ctf"))
    commands = {"ctf": export("ctf", "out.ctf"), "perfetto": export("perfetto", "out.pftrace")}
    results = bench.compare_timed({**commands, "bare": ["babeltrace2", "read.ctf", "-o", "dummy"]})
    small = {name: bench.cost(command)[1] for name, command in commands.items()}
    shutil.rmtree(bench.folder / "read.ctf")
    record_regions(bench, 100)
    for name, command in commands.items():
        times, (seconds, large) = ratios(results, name), bench.cost(command)
        figure = f"{spread(times, 2)} of babeltrace2's {median(results['bare']):.1f} s"
        show(f"{name}, 10 million events", figure)
        figure = f"{large:.0f} MB against {small[name]:.0f}, in {seconds:.0f} s"
        show(f"{name}, 100 million against 10", figure)
        bench.run(["rm", "-r", command[-1]])


def view(bench: Bench) -> None:
    record_regions(bench, 100)
    firsts, wholes, zooms, peaks = [], [], [], []
    for _ in range(bench.rounds):
        start = time.time()
        with subprocess.Popen(
            [bench.taut, "view", "bench.rec"],
            cwd=bench.folder,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
        ) as server:
            try:
                address = server.stdout.readline().strip() if server.stdout else ""
                drawn_at, whole_at, times = json.loads(
                    bench.run(["node", ROOT / "tests/tools/browse.js", "chromium", address, ZOOM])
                )
                peaks.append(int(Path(f"/proc/{server.pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1e3)
            finally:
                server.terminate()
        firsts.append(drawn_at / 1e3 - start)
        wholes.append(whole_at / 1e3 - start)
        zooms += times
    show("First picture of 100 million events, with Chromium's start", f"{spread(firsts, 1)} s")
    show("The picture of every event", f"{spread(wholes, 1)} s")
    show("Each zoom, from the key to the picture", f"{spread(zooms, 0)} ms")
    show("The server's memory", f"{max(peaks):.0f} MB")
