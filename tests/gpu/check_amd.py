#!/usr/bin/env python3
"""Verifies the AMD back end on a machine with an AMD GPU, hipcc and rocprofiler-sdk.

TAUT names the program, and CHECK_MANAGED=1 adds a test that allocates managed memory.
"""

import os
import subprocess
import unittest

from harness import ROOT, SCRATCH, record, report, spans

PROGRAM = SCRATCH / "known"
KERNEL, BYTES = "copy(float*, float const*)", 1 << 28


def setUpModule():
    subprocess.run(["hipcc", "-O2", "-g", ROOT / "tests/gpu/known.hip", "-o", PROGRAM], check=True)


class Amd(unittest.TestCase):
    def summary(self, name, *options, arguments=()):
        path, output = record(name, [PROGRAM, *arguments], options=options)
        summary = report(path)
        self.assertEqual((output, summary["lost_events"]), (b"42\n", 0), summary["losses"])
        return summary

    def test_kernels_calls_and_sensors(self):
        summary = self.summary("plain")
        self.assertEqual(summary["warnings"], [])
        self.assertEqual(spans(summary, "gpu_kernel")[KERNEL]["count"], 1000)
        self.assertEqual(spans(summary, "gpu_api")["hipLaunchKernel"]["count"], 1000)
        self.assertEqual(spans(summary, "gpu_copy")["copy host to device"]["bytes"], BYTES)
        [gpu] = summary["gpus"]
        self.assertLess(gpu["active_seconds"], summary["wall_seconds"])
        self.assertIn(gpu["uuid"], [row["uuid"] for row in summary["energy"]])
        self.assertTrue(summary["unified_memory"]["recorded"])

    def test_counters_agree_with_the_arithmetic(self):
        summary = self.summary("counted", "--gpu-counters", "all,SQ_WAVES", "--gpu-kernels", "copy")
        [kernel] = (row for row in summary["gpu_counters"] if row["kernel"] == KERNEL)
        means = {counter["name"]: counter["mean"] for counter in kernel["counters"]}
        self.assertIn(means["SQ_WAVES"], [BYTES / 4 / lanes for lanes in (32, 64)])
        self.assertAlmostEqual(means["FETCH_SIZE"] * 1024 / BYTES, 1, delta=0.05)

    def test_counters_are_sampled(self):
        summary = self.summary("sampled", "--gpu-sample", "SQ_WAVES")
        peaks = [metric["max"] for metric in summary["metrics"] if metric["name"].endswith("SQ_WAVES")]
        self.assertGreater(max(peaks, default=0), 0, summary["warnings"])

    @unittest.skipUnless(os.environ.get("CHECK_MANAGED"), "managed memory can hang a shared card")
    def test_a_range_that_is_prefetched_to_and_fro_bounces(self):
        os.environ["HSA_XNACK"] = "1"
        memory = self.summary("managed", arguments=["managed"])["unified_memory"]
        self.assertGreaterEqual(memory["migrated_bytes"], 6 * BYTES)
        self.assertIn("known.hip", memory["bouncing"][0]["site"]["place"])


if __name__ == "__main__":
    unittest.main(verbosity=2)
