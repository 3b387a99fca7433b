#!/usr/bin/env python3
"""The tests that need an NVIDIA GPU, nvcc, ncu and PyTorch: `TAUT=path/to/taut tests/gpu/check.py`."""

import csv
import json
import subprocess
import sys
import unittest
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from statistics import median

from harness import FOLDER, ROOT, SCRATCH, TAUT, record, report, spans

KERNELS = SCRATCH / "kernels"
TRAIN = [sys.executable, ROOT / "bench/programs/train.py", "--steps", "50"]


def setUpModule():
    source = ROOT / "tests/gpu/kernels.cu"
    subprocess.run(["nvcc", "-arch=native", "-g", "-I", ROOT / "include", source, "-o", KERNELS], check=True)


class Cuda(unittest.TestCase):
    def test_counts_sizes_and_times_are_the_true_ones(self):
        summary = report(record("known", [KERNELS, "known"])[0])
        self.assertEqual((summary["lost_events"], summary["warnings"]), (0, []))
        kernels, copies, regions = (spans(summary, category) for category in ("gpu_kernel", "gpu_copy", "region"))
        nodes = {f"node<{number}>()": 5 for number in (1, 2, 3)}
        counts = {name: kernel["count"] for name, kernel in kernels.items()}
        self.assertEqual(counts, {"spin(long)": 100, "beside(long)": 2, **nodes})
        self.assertAlmostEqual(kernels["spin(long)"]["mean_seconds"], 1e-3, delta=2e-5)
        mebibytes = {name: (copy["count"], copy["bytes"] >> 20) for name, copy in copies.items()}
        self.assertEqual(mebibytes, {"copy host to device": (10, 10), "copy device to host": (3, 3), "memset": (1, 2)})
        # The region ends long before its kernels do.
        self.assertAlmostEqual(regions["spins"]["gpu_seconds"], kernels["spin(long)"]["total_seconds"])
        self.assertAlmostEqual(regions["two streams"]["gpu_seconds"], 0.1, delta=0.002)
        self.assertAlmostEqual(regions["replays"]["gpu_seconds"], sum(kernels[name]["total_seconds"] for name in nodes))
        [gpu] = summary["gpus"]
        self.assertIn("NVIDIA", gpu["name"])
        self.assertAlmostEqual(gpu["busy_seconds"], 0.15, delta=0.005)
        marks = {mark["name"]: mark["count"] for mark in summary["marks"]}
        for name in ("record event", "stream waits for event", "host waits for stream", "free device memory"):
            self.assertEqual(marks[name], 1, name)
        [memory] = (metric for metric in summary["metrics"] if metric["name"] == "GPU 0 memory")
        self.assertAlmostEqual(memory["max"], 64 << 20, delta=1 << 20)
        self.assertEqual(
            summary["processes"][0]["threads"], sum(row["name"] != "[not followed]" for row in summary["threads"])
        )

    def test_cuda_profiler_start_and_stop_choose_the_kernels(self):
        summary = report(record("profiled", [KERNELS, "profiled"], options=["--start-paused"])[0])
        counts = {name: kernel["count"] for name, kernel in spans(summary, "gpu_kernel").items()}
        self.assertEqual((counts, summary["lost_events"]), ({"spin(long)": 20}, 0))

    def test_h24_kernels_around_an_idle_and_overlapping_on_one_stream(self):
        path, _ = record("idle", [KERNELS, "idle"])
        summary = report(path)
        counts = {name: kernel["count"] for name, kernel in spans(summary, "gpu_kernel").items()}
        self.assertEqual((counts, summary["lost_events"]), ({"tiny()": 2000, "overlapped(long)": 50}, 0))
        self.assertLess(
            summary["gpus"][0]["busy_seconds"],
            0.9 * sum(k["total_seconds"] for k in spans(summary, "gpu_kernel").values()),
        )
        subprocess.run([TAUT, "export", path, "--format", "perfetto", "-fo", FOLDER / "idle.pftrace"], check=True)

    def test_h11_a_kill_loses_under_a_second_and_counts_it(self):
        summary = report(record("kill", [KERNELS, "kill"], status=-9)[0])
        kept = spans(summary, "gpu_kernel")["spin(long)"]["count"]
        self.assertEqual(kept + summary["lost_events"], 30_000)
        self.assertGreater(kept, 20_000)

    def test_h11_exit_without_handlers_loses_nothing(self):
        summary = report(record("exit", [KERNELS, "_exit"])[0])
        self.assertEqual((spans(summary, "gpu_kernel")["spin(long)"]["count"], summary["lost_events"]), (30_000, 0))

    def test_a_million_launches_are_all_kept(self):
        summary = report(record("flood", [KERNELS, "flood"])[0])
        self.assertEqual((spans(summary, "gpu_kernel")["tiny()"]["count"], summary["lost_events"]), (1_000_000, 0))

    def test_the_launches_of_a_kernel_can_be_the_progress_of_causal_experiments(self):
        path, options = FOLDER / "causal.rec", ["--progress", "tiny", "--function", "prepare", "--speedups", "50"]
        subprocess.run([TAUT, "causal", "-fo", path, *options, "--", KERNELS, "host"], check=True, timeout=120)
        [curve] = report(path)["causal"]
        self.assertEqual(curve["progress_point"], "tiny")
        self.assertAlmostEqual(curve["curve"][1]["gain"], 50, delta=8)


class Counters(unittest.TestCase):
    MULTIPLY_ADDS = "smsp__sass_thread_inst_executed_op_ffma_pred_on.sum"

    @classmethod
    def setUpClass(cls):
        cls.program = SCRATCH / "counted"
        subprocess.run(["nvcc", "-arch=native", ROOT / "tests/gpu/counted.cu", "-o", cls.program], check=True)
        path, cls.output = record("counted", [cls.program, "5"], options=["--gpu-counters", f"all,{cls.MULTIPLY_ADDS}"])
        cls.summary = report(path)
        cls.kernels = {row["kernel"].split("(")[0]: row for row in cls.summary["gpu_counters"]}

    def mean(self, kernel, name):
        return next(counter["mean"] for counter in self.kernels[kernel]["counters"] if counter["name"] == name)

    def test_values_agree_with_the_arithmetic_and_replays_change_nothing(self):
        self.assertEqual((self.output, self.summary["lost_events"]), (b"5000\n", 0))
        self.assertEqual([kernel["count"] for kernel in spans(self.summary, "gpu_kernel").values()], [5] * 4)
        for kernel, name in [
            ("copy", "dram__bytes_read.sum"),
            ("copy", "dram__bytes_write.sum"),
            ("product", self.MULTIPLY_ADDS),
        ]:
            print(f"{kernel} {name}: {self.mean(kernel, name) / 2**30:.4f} of the truth")
            self.assertAlmostEqual(self.mean(kernel, name) / 2**30, 1, delta=0.05)
        bounds = [self.kernels[kernel]["bound"] for kernel in ("copy", "arithmetic", "count_up")]
        self.assertEqual(bounds, ["memory", "compute", "latency"])

    def test_values_agree_with_ncu(self):
        names = [counter["name"] for counter in self.kernels["copy"]["counters"]]
        options = [
            "--clock-control=none",
            "--cache-control=none",
            "--csv",
            "--print-units=base",
            "--metrics",
            ",".join(names),
        ]
        lines = subprocess.check_output(["ncu", *options, self.program, "3"], text=True).splitlines()
        theirs = defaultdict(list)
        for row in csv.DictReader(line for line in lines if line.startswith('"')):
            theirs[row["Kernel Name"].split("(")[0], row["Metric Name"]].append(
                float(row["Metric Value"].replace(",", ""))
            )
        # The product's operands stay in the cache, so its few bytes from memory are noise.
        compared = [key for key in theirs if key[0] == "copy" or (key[0] == "product" and "dram" not in key[1])]
        ours = defaultdict(list)
        for _ in range(5):
            path, _ = record("again", [self.program, "3"], options=["--gpu-counters", f"all,{self.MULTIPLY_ADDS}"])
            for row in report(path)["gpu_counters"]:
                for counter in row["counters"]:
                    ours[row["kernel"].split("(")[0], counter["name"]].append(counter["mean"])
        errors = {key: abs(median(ours[key]) / median(theirs[key]) - 1) for key in compared if median(theirs[key]) > 0}
        worst = max(errors, key=errors.get)
        print(f"{len(errors)} values differ from ncu's by at most {errors[worst]:.2%}: {worst}")
        self.assertGreater(len(errors), 10)
        self.assertLess(max(errors.values()), 0.05, errors)

    def test_an_unknown_counter_gets_near_matches(self):
        run = subprocess.run(
            [TAUT, "record", "--gpu-counters", "dram__byte_read", "--", "true"], stderr=subprocess.PIPE
        )
        self.assertEqual((run.returncode, b"`dram__bytes_read`" in run.stderr), (2, True))

    def test_sampled_counters_add_up_to_the_bytes_copied_and_the_sensors_agree(self):
        path, _ = record("sampled", [self.program, "1000"], options=["--gpu-sample", "all"])
        summary = report(path)
        self.assertEqual((summary["warnings"], summary["gpu_counters"]), ([], []))
        metrics = {
            metric["name"].split(" ", 2)[-1]: metric
            for metric in summary["metrics"]
            if metric["name"].startswith("GPU")
        }
        share = metrics["dram__bytes_read.sum"]["mean"] * summary["wall_seconds"] / (1000 << 30)
        print(f"sampled reads: {share:.4f} of the truth")
        self.assertAlmostEqual(share, 1, delta=0.05)
        self.assertGreater(metrics["busy"]["max"], 90)
        [energy] = (row for row in summary["energy"] if row["uuid"] == summary["gpus"][0]["uuid"])
        self.assertTrue(0.5 < energy["joules"] / energy["seconds"] / metrics["power"]["mean"] < 2, energy)
        subprocess.run([TAUT, "report", path, "--metrics"], check=True)

    def test_cupti_accepts_the_configuration_for_unified_memory(self):
        """No test allocates managed memory, which can hang a shared card."""
        self.assertTrue(self.summary["unified_memory"]["recorded"])

    def test_pytorchs_kernels_are_counted_from_both_of_its_threads(self):
        options = ["--gpu-counters", "all", "--gpu-launches", "1"]
        path, _ = record("counted-train", [*TRAIN[:-1], "3"], options=options)
        summary = report(path)
        self.assertEqual({row["kernel"] for row in summary["gpu_counters"]}, set(spans(summary, "gpu_kernel")))
        self.assertEqual((summary["lost_events"], len(summary["warnings"])), (0, 1))
        subprocess.run([TAUT, "report", path], check=True)


class PyTorch(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.theirs = json.loads(subprocess.check_output([*TRAIN, "--torch-profiler"]))["result"]

    def test_kernels_agree_with_torch_profiler(self):
        path, _ = record("train", TRAIN)
        whole = report(path)
        self.assertEqual((whole["lost_events"], whole["warnings"]), (0, []))
        measured = spans(whole, "region")["measured"]
        self.assertGreater(spans(whole, "region")["step"]["gpu_seconds"], 0.9 * whole["gpus"][0]["busy_seconds"])
        window = ["--from", str(measured["first_start_seconds"])]
        ours = spans(report(path, *window), "gpu_kernel")
        # The two demanglers spell some names differently.
        self.assertEqual(sorted(k["count"] for k in ours.values()), sorted(count for count, _ in self.theirs.values()))
        our_seconds = sum(kernel["total_seconds"] for kernel in ours.values())
        their_seconds = sum(seconds for _, seconds in self.theirs.values())
        print(f"kernel time: {our_seconds:.4f} s, torch.profiler {their_seconds:.4f} s")
        self.assertAlmostEqual(our_seconds / their_seconds, 1, delta=0.03)

    def test_gpu_time_falls_on_the_programs_own_lines(self):
        path, _ = record("lines", TRAIN)
        summary, source = report(path), TRAIN[1].read_text().splitlines()
        by_text = {source[row["line"] - 1].strip(): row for row in summary["gpu_lines"] if row["file"] == str(TRAIN[1])}
        whole = sum(
            span["total_seconds"] for span in summary["spans"] if span["category"] in ("gpu_kernel", "gpu_copy")
        )
        self.assertGreater(sum(row["gpu_seconds"] for row in by_text.values()), 0.97 * whole)
        forward = next(row for text, row in by_text.items() if text.startswith("loss = model("))
        self.assertGreater(forward["gpu_seconds"], 0.7 * whole)
        self.assertEqual(sum(row["sampled_seconds"] for row in by_text.values()), 0)
        subprocess.run([TAUT, "report", path], check=True)

    def test_h26_torch_compile_makes_the_same_graphs_and_each_replayed_kernel_has_its_line(self):
        command = [sys.executable, ROOT / "tests/gpu/compiled.py"]
        bare = subprocess.check_output(command)
        for options in ([], ["--python-functions", "."]):
            path, output = record("compiled", command, options=options)
            self.assertEqual(output, bare)
            summary = report(path)
            self.assertGreaterEqual(spans(summary, "gpu_api")["cuGraphLaunch"]["count"], 40)
            replays = spans(summary, "region")["replays"]["gpu_seconds"]
            charged = sum(row["gpu_seconds"] for row in summary["gpu_lines"] if row["file"] == str(command[1]))
            self.assertGreaterEqual(charged, 0.999 * replays)
            self.assertGreater(replays, 0)

    def test_h25_the_programs_own_profiler_gets_its_data_and_the_report_says_so(self):
        path, output = record("handover", [*TRAIN, "--torch-profiler"])
        counts = [
            {name: count for name, (count, _) in run.items()} for run in (json.loads(output)["result"], self.theirs)
        ]
        self.assertEqual(*counts)
        summary = report(path)
        self.assertTrue(any("torch.profiler" in warning for warning in summary["warnings"]), summary["warnings"])
        self.assertGreater(summary["gpus"][0]["kernels"], 20 * 100)


class Models(unittest.TestCase):
    PROGRAM = (sys.executable, ROOT / "tests/gpu/models.py")

    # How many runs each tool makes. Decoding's kernels take a microsecond, which varies by some percent between runs.
    COMPARED = (("gpt2_decoding", 3), ("gpt2_training", 1), ("resnet", 1), ("compiled", 1))

    @classmethod
    def setUpClass(cls):
        cls.ours, cls.theirs = defaultdict(list), defaultdict(list)
        with ThreadPoolExecutor(16) as pool:
            cls.captured = pool.submit(record, "captured", [*cls.PROGRAM, "captured"])
            for model, runs in cls.COMPARED:
                for run in range(runs):
                    command = [*cls.PROGRAM, model]
                    cls.ours[model].append(pool.submit(record, f"model-{model}{run}", command))
                    cls.theirs[model].append(pool.submit(subprocess.check_output, [*command, "--torch-profiler"]))

    def measured(self, recording):
        """The report of the measured steps, and the time of their GPU work."""
        path, _ = recording.result()
        summary = report(path, "--from", str(spans(report(path), "region")["measured"]["first_start_seconds"]))
        work = [span for span in summary["spans"] if span["category"] in ("gpu_kernel", "gpu_copy")]
        return summary, sum(span["total_seconds"] for span in work)

    def test_operators_agree_with_torch_profiler_and_kernels_have_an_operator_and_a_layer(self):
        for model, _ in self.COMPARED:
            with self.subTest(model):
                theirs = [json.loads(run.result()) for run in self.theirs[model]]
                runs = [self.measured(recording) for recording in self.ours[model]]
                ours = [{row["name"]: row for row in summary["operators"]} for summary, _ in runs]
                (summary, whole), errors = runs[0], {}
                for name, (count, seconds) in theirs[0].items():
                    self.assertEqual({run[name]["count"] for run in ours}, {count}, name)
                    if seconds > 0.02 * whole:
                        our_seconds = median(run[name]["self_gpu_seconds"] for run in ours)
                        errors[name] = abs(our_seconds / median(run[name][1] for run in theirs) - 1)
                print(f"{model}: operators differ from torch.profiler's by at most {max(errors.values()):.2%}")
                worst = max(errors, key=errors.get)
                each = [run[worst]["self_gpu_seconds"] for run in ours], [run[worst][1] for run in theirs]
                self.assertLess(errors[worst], 0.02, (worst, *each))
                self.assertGreater(sum(row["self_gpu_seconds"] for row in ours[0].values()), 0.98 * whole)
                models = [row for row in summary["layers"] if row["name"] == row["model"]]
                in_layers = sum(row["gpu_seconds"] + row["backward_gpu_seconds"] for row in models)
                # The rest is the loss, the optimizer and the choice of the next token.
                self.assertGreater(in_layers, 0.85 * whole)

    def test_a_replayed_kernel_keeps_its_layer(self):
        summary, whole = self.measured(self.captured)
        layers = {row["name"]: row["gpu_seconds"] for row in summary["layers"]}
        self.assertAlmostEqual(layers["Sequential"] / whole, 1, delta=0.02)
        self.assertGreater(layers["0"], layers["1"])


class Jax(unittest.TestCase):
    def test_kernels_in_a_graph_have_their_operation_and_their_scope(self):
        summary = report(record("scopes", [sys.executable, ROOT / "tests/gpu/scopes.py"])[0])
        layers = {row["name"]: row["gpu_seconds"] for row in summary["layers"]}
        self.assertAlmostEqual(layers["encoder"] / layers["decoder"], 3, delta=0.3)
        self.assertEqual(max(summary["operators"], key=lambda row: row["self_gpu_seconds"])["name"], "dot_general")


class Memory(unittest.TestCase):
    LEAKING = ROOT / "tests/gpu/leaking.py"

    def assert_names_the_leak(self, finding, kind):
        self.assertEqual(finding["kind"], kind)
        self.assertIn("history.append", self.LEAKING.read_text().splitlines()[finding["line"] - 1])

    def test_the_drivers_allocations_have_their_lines(self):
        summary = report(record("memory", [KERNELS, "memory"], status=1)[0])
        lines = [(row["peak_bytes"] >> 20, row["end_bytes"] >> 20) for row in summary["memory"]["gpu"]["lines"]]
        self.assertEqual(lines[:3], [(150, 0), (100, 100), (50, 0)])
        self.assertEqual(summary["findings"][0]["kind"], "out_of_memory")

    def test_a_leak_of_tensors_is_named_with_each_of_pytorchs_allocators(self):
        for setting in ("expandable_segments:False", "expandable_segments:True", "backend:cudaMallocAsync"):
            with self.subTest(setting):
                command = ["env", f"PYTORCH_CUDA_ALLOC_CONF={setting}", sys.executable, self.LEAKING, "60"]
                path, peak = record(f"leak-{setting.replace(':', '-')}", command)
                summary = report(path)
                self.assert_names_the_leak(summary["findings"][0], "memory_growth")
                gpu = summary["memory"]["gpu"]
                self.assertEqual(gpu["tensor_peak_bytes"], 0 if "Async" in setting else int(peak))
                own = [row["allocated_bytes"] for row in gpu["lines"] if row["file"] == str(self.LEAKING)]
                self.assertGreater(sum(own), 0.99 * gpu["allocated_bytes"])

    def test_running_out_names_the_line_that_held_the_memory(self):
        summary = report(record("full", [sys.executable, self.LEAKING, "600"], status=1)[0])
        self.assert_names_the_leak(summary["findings"][0], "out_of_memory")


class Budget(unittest.TestCase):
    def test_cupti_leaves_a_training_loop_and_comes_back_with_whole_steps(self):
        path, _ = record("budget-train", [*TRAIN[:-1], "1000"], options=["--overhead", "15"])
        summary = report(path)
        self.assertEqual((summary["lost_events"], summary["warnings"]), (0, []))
        self.assertGreater(len(summary["recorded_stretches"]), 2)
        start, end = summary["recorded_stretches"][-2]
        late = report(path, "--from", str(start), "--to", str(end))
        launches = sum(call["count"] for name, call in spans(late, "gpu_api").items() if "LaunchKernel" in name)
        self.assertAlmostEqual(late["gpus"][0]["kernels"] / launches, 1, delta=0.01)
        self.assertGreater(
            sum(row["self_gpu_seconds"] for row in late["operators"]), 0.97 * late["gpus"][0]["busy_seconds"]
        )

    def test_captures_and_replays_give_the_same_results_while_tracing_stops_and_starts(self):
        path, output = record("budget", [sys.executable, ROOT / "tests/gpu/capturing.py"], options=["--overhead", "15"])
        summary = report(path)
        self.assertEqual((output, summary["lost_events"]), (b"right\n", 0))
        self.assertGreater(len(summary["recorded_stretches"]), 2)
        late = report(path, "--from", str(summary["recorded_stretches"][-2][0]))
        self.assertGreater(late["gpus"][0]["kernels"], spans(late, "gpu_api")["cuLaunchKernel"]["count"])


class Torchrun(unittest.TestCase):
    LAUNCH = (sys.executable, "-m", "torch.distributed.run", "--master-addr=127.0.0.1", "--local-addr=127.0.0.1")

    def test_nccl_calls_have_their_bytes(self):
        command = [*self.LAUNCH, ROOT / "tests/gpu/distributed.py"]
        path, output = record("nccl", command)
        self.assertEqual(output.splitlines()[-1], b"1000000.0")
        summary = report(path)
        calls = spans(summary, "nccl")
        self.assertEqual((calls["ncclReduce"]["count"], calls["ncclReduce"]["bytes"]), (5, 20_000_000))
        self.assertGreaterEqual(calls["ncclAllReduce"]["bytes"], 20 * 4 * 512 * 513)
        self.assertEqual((summary["lost_events"], summary["warnings"]), (0, []))
        # The launcher sleeps while it watches its ranks, and that is no input.
        self.assertNotIn("starved_gpu", [finding["kind"] for finding in summary["findings"]])

    def test_each_rank_can_have_its_own_collector(self):
        path = FOLDER / "ranks.rec"
        each = ["--nproc-per-node=3", "--no-python", TAUT, "record", "-fo", path, "--", KERNELS, "known"]
        for _ in range(2):
            subprocess.run([*self.LAUNCH, *each], check=True, timeout=200)
            summary = report(path)
            self.assertEqual([rank["rank"] for rank in summary["job"]["ranks"]], [0, 1, 2])
            self.assertEqual(spans(summary, "gpu_kernel")["spin(long)"]["count"], 300)


if __name__ == "__main__":
    unittest.main(verbosity=2)
