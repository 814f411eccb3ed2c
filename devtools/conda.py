"""Install a conda-forge package into a folder: `python -m devtools.conda SPEC FOLDER`."""

import asyncio
import sys
from pathlib import Path

import rattler


async def install(spec: str, prefix: Path) -> None:
    records = await rattler.solve(["conda-forge"], [spec], virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, prefix, cache_dir=prefix.with_name("packages"), show_progress=False)


if __name__ == "__main__":
    asyncio.run(install(sys.argv[1], Path(sys.argv[2])))
