"""Two groups of ranks trade fields over an intercommunicator, and save them with MPI's file I/O.

    coupling.py STEPS      in the folder for fields.bin, notes.txt and run.log
"""
import sys
import zlib

import numpy
from mpi4py import MPI

ROWS, COLUMNS = 256, 240

world = MPI.COMM_WORLD
side = world.rank % 2
group = world.Split(side)
other = group.Create_intercomm(0, world, 1 - side)
width = COLUMNS // world.size
block = MPI.DOUBLE.Create_subarray([ROWS, COLUMNS], [ROWS, width], [0, width * world.rank]).Commit()
field = numpy.arange(ROWS * width, dtype=float).reshape(ROWS, width) + world.rank
theirs = numpy.empty_like(field)
results = []

start = MPI.Wtime()
file = MPI.File.Open(world, "fields.bin", MPI.MODE_CREATE | MPI.MODE_RDWR)
file.Set_size(0)
file.Set_view(0, MPI.DOUBLE, block)
for step in range(int(sys.argv[1])):
    other.Allreduce(field, theirs)
    field = (field + theirs + step) % 1000
    if step % 2:
        file.Write_all(field)
    else:
        file.Iwrite_all(field).Wait()
    results.append(sum(note["sum"] for note in other.allgather({"sum": field.sum()})))
file.Seek(-field.size, MPI.SEEK_CUR)
file.Read_all(theirs)
assert (theirs == field).all()
file.Close()
seconds = MPI.Wtime() - start

merged = other.Merge(high=side == 0)
notes = MPI.File.Open(merged, "notes.txt", MPI.MODE_CREATE | MPI.MODE_WRONLY)
notes.Set_size(0)
notes.Write_ordered(f"{world.rank} of {other.remote_size}\n".encode())
notes.Close()

world.Barrier()
if world.rank == 0:
    for name in ["fields.bin", "notes.txt"]:
        with open(name, "rb") as saved:
            results.extend(divmod(zlib.crc32(saved.read()), 1 << 16))
    with open("run.log", "w") as log:
        print("Results", *results, f"Seconds {seconds}", "Finished", sep="\n", file=log)
