"""Checks the files in a folder that Rankwire wrote, and writes some for it to read."""
import os
import sys

import numpy
from numpy.lib import format

os.chdir(sys.argv[1])
for dtype in ["?", "i1", "u2", "i4", "u8", "f2", "f4", "f8", "c8", "c16"]:
    expected = (numpy.arange(24) % 5).reshape(2, 3, 4).astype(dtype)
    for mode in [None, "r"]:
        found = numpy.load(f"ours-{expected.dtype.name}.npy", mmap_mode=mode)
        assert found.dtype == expected.dtype and numpy.array_equal(found, expected), found
    numpy.save(f"theirs-{expected.dtype.name}.npy", expected)

array = numpy.arange(6.0).reshape(2, 3)
for version in [1, 2, 3]:
    with open(f"version-{version}.npy", "wb") as file:
        format.write_array(file, array, version=(version, 0))
numpy.save("scalar.npy", numpy.float64(2.5))
numpy.save("fortran.npy", numpy.asfortranarray(array))
numpy.save("swapped.npy", array.astype(">f8"))
numpy.save("records.npy", numpy.zeros((2, 3), dtype=[("x", "f8"), ("y", "i4")]))
numpy.savez("archive.npz", array)
