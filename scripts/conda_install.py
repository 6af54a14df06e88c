"""Installs one conda-forge package and what it needs into a folder: conda_install SPEC FOLDER."""

import asyncio
import os
import sys
from pathlib import Path

import rattler


async def install(spec: str, folder: Path) -> None:
    cache = folder.parent / ".cache/conda"
    gateway = rattler.Gateway(cache_dir=cache)
    machine = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], [spec], gateway=gateway, virtual_packages=machine)
    await rattler.install(records, folder, cache_dir=cache, show_progress=False)


if __name__ == "__main__":
    asyncio.run(install(sys.argv[1], Path(sys.argv[2])))
    # The package is installed, so skip the interpreter's shutdown, which races with rattler's native threads.
    os._exit(0)
