"""Puts the `taut` command into the wheel. Zig links it, since Zig can ask for an older glibc than the machine has."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

TARGET = "x86_64-unknown-linux-gnu"


class Hook(BuildHookInterface):  # type: ignore[misc]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        # The tests have built one in the same way already.
        program = os.environ.get("WHEEL_PROGRAM") or self.build_program()
        build_data["shared_scripts"] = {program: "taut"}
        build_data["shared_data"] = {str(Path(self.root, "include")): "include"}
        build_data.update(pure_python=False, tag="py3-none-manylinux_2_28_x86_64")

    def build_program(self) -> str:
        if not shutil.which("cargo"):
            sys.exit("Building Taut needs Rust, and `cargo` is not on the PATH. Install Rust, or a wheel of Taut")
        folder = Path(self.root, "target")
        command = ["cargo-zigbuild", "zigbuild", "--locked", "--release", "--bin", "taut", "--target", f"{TARGET}.2.28"]
        variables = {"CARGO_ZIGBUILD_PYTHON_PATH": sys.executable, "CARGO_TARGET_DIR": str(folder)}
        subprocess.run(command, cwd=self.root, env={**os.environ, **variables}, check=True)
        return str(folder / TARGET / "release/taut")
