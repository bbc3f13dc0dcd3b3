"""Install conda-forge's micromamba into a prefix: `install_micromamba.py PREFIX`."""

import asyncio
import sys

import rattler


async def install_micromamba(prefix: str) -> None:
    virtual_packages = rattler.VirtualPackage.detect()
    records = await rattler.solve(
        ["conda-forge"], ["micromamba"], virtual_packages=virtual_packages
    )
    await rattler.install(records, prefix, show_progress=False)


asyncio.run(install_micromamba(sys.argv[1]))
