"""Objects and NumPy arrays, in messages and collectives. Each rank checks what it gets."""

import numpy as np
from mpi4py import MPI

world = MPI.COMM_WORLD
rank, size = world.rank, world.size
after, before = (rank + 1) % size, (rank - 1) % size
ranks = list(range(size))
assert MPI.Get_library_version().startswith("Rankwire")
assert MPI.Query_thread() == MPI.THREAD_MULTIPLE

for length in (3, 300_000):
    sent = world.isend({"from": rank, "text": "x" * length}, after, tag=1)
    status = MPI.Status()
    assert world.recv(status=status) == {"from": before, "text": "x" * length}
    assert (status.source, status.tag) == (before, 1)
    sent.wait()

    mine, theirs = np.arange(length) + float(rank), np.empty(length)
    MPI.Request.Waitall([world.Irecv(theirs, before, 2), world.Isend(mine, after, 2)])
    assert np.array_equal(theirs, np.arange(length) + before)
    world.Allreduce(MPI.IN_PLACE, mine)
    assert np.array_equal(mine, size * np.arange(length) + sum(ranks))
    world.Ibcast(theirs, root=1).Wait()
    assert np.array_equal(theirs, np.arange(length))

assert world.sendrecv([rank], after, source=before) == [before]
assert world.bcast({"root": rank}, root=1) == {"root": 1}
assert world.allgather(str(rank)) == [str(other) for other in ranks]
assert world.gather(rank) == (ranks if rank == 0 else None)
assert world.scatter([(other,) for other in ranks]) == (rank,)
assert world.alltoall([(rank, other) for other in ranks]) == [(other, rank) for other in ranks]
assert world.allreduce([rank]) == ranks
assert world.scan(rank) == sum(ranks[: rank + 1])

matrix, column = np.arange(12).reshape(3, 4) * (rank + 1), np.empty(3, dtype=int)
first_column = MPI.LONG.Create_vector(3, 1, 4).Commit()
world.Sendrecv([matrix, 1, first_column], after, recvbuf=column, source=before)
assert list(column) == [0, 4 * (before + 1), 8 * (before + 1)]
assert first_column.decode()[1] == "VECTOR"
first_column.Free()


def keep_largest(incoming, kept, _):
    kept = np.frombuffer(kept)
    np.maximum(kept, np.frombuffer(incoming), out=kept)


largest, operation = np.full(50_000, float(rank)), MPI.Op.Create(keep_largest, commute=True)
world.Iallreduce(MPI.IN_PLACE, largest, operation).Wait()
assert (largest == size - 1).all()

half = world.Split(rank % 2)
assert half.allreduce(rank) == sum(ranks[rank % 2 :: 2])
half.Free()

try:
    MPI.File.Open(world, "/no/such/folder/nothing")
    raise AssertionError("a file was opened")
except MPI.Exception as error:
    assert error.Get_error_class() == MPI.ERR_NO_SUCH_FILE and "MPI_File_open" in str(error)

try:
    MPI.Open_port()
    raise AssertionError("a port was opened")
except MPI.Exception as error:
    assert error.Get_error_class() == MPI.ERR_UNSUPPORTED_OPERATION and "MPI_Open_port" in str(error)

session = MPI.Session.Init()
everyone = MPI.Intracomm.Create_from_group(session.Create_group("mpi://WORLD"))
assert everyone.allreduce(1) == size
everyone.Free()
session.Finalize()

inter = world.Split(rank % 2).Create_intercomm(0, world, 1 - rank % 2)
assert inter.allgather(rank) == list(ranks[1 - rank % 2 :: 2])
barrier = inter.Barrier_init()
barrier.Start()
barrier.Wait()
barrier.Free()

duplicate, request = world.Idup()
request.Wait()
assert duplicate.allreduce(1) == size

print("checked")
