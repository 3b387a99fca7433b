"""Installs conda-forge's package of micromamba in a folder: `install_micromamba.py FOLDER`.

It uses rattler, the conda project's own library, which `scripts/setup` gets from PyPI.
"""

import asyncio
import os
import sys
from pathlib import Path

from rattler import VirtualPackage, install, solve

VERSION = "2.9.0"
SHA256 = "8761c382127e6363bd9e0a2451aa3ef90d071a79133f736e2f759a3bf13040dd"


async def install_in(folder: Path) -> None:
    wanted = f"micromamba=={VERSION}[sha256={SHA256}]"
    records = await solve(["conda-forge"], [wanted], virtual_packages=VirtualPackage.detect())
    await install(records, folder, show_progress=False)


if __name__ == "__main__":
    asyncio.run(install_in(Path(sys.argv[1]).resolve()))
    # Rattler's threads outlive its calls, and can crash an interpreter that is shutting down.
    os._exit(0)
