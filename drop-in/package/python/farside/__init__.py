"""Runs the one-sided calls of this process on Farside. Import it before mpi4py.

    import farside
    from mpi4py import MPI
"""

import ctypes
import os
import re
from pathlib import Path

__version__ = "@VERSION@"

_NAME = "libfarside_mpi.so"


def _load() -> ctypes.CDLL:
    try:
        # The launcher may have loaded it already.
        return ctypes.CDLL(_NAME, os.RTLD_NOLOAD | os.RTLD_GLOBAL)
    except OSError:
        pass

    # What is linked with MPI by now would go on calling it directly.
    maps = Path("/proc/self/maps").read_bytes()
    if mpi := re.search(rb"/(libmpi(ch|_\w+)?\.so[.\d]*)$", maps, re.MULTILINE):
        raise ImportError(
            f"{mpi[1].decode()} is loaded already: import farside before mpi4py.MPI and "
            "any other module that uses MPI, or start Python with the farside command"
        )

    # Each of pip's layouts puts this module somewhere under the installation's prefix.
    for prefix in Path(__file__).resolve().parents:
        if (path := prefix / "@LIBDIR@" / _NAME).is_file():
            return ctypes.CDLL(str(path), os.RTLD_GLOBAL)
    raise ImportError(f"no folder above {__file__} has @LIBDIR@/{_NAME}: install Farside again")


_library = _load()
