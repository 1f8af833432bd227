"""mpi4py, which loads its MPI library late and privately, runs on the drop-in."""

import os
from array import array

from mpi4py import MPI

world = MPI.COMM_WORLD
left, right = (world.rank - 1) % world.size, (world.rank + 1) % world.size

win = MPI.Win.Allocate(16, 8, comm=world)
info = win.Get_info()
is_hosts = "FARSIDE_WINDOWS" in os.environ
assert bool(info.Get("farside_version")) != is_hosts
info.Free()
words = memoryview(win.tomemory()).cast("q")
words[0] = words[1] = 0

win.Fence()
win.Put(array("q", [world.rank]), right)
win.Accumulate(array("q", [5]), 0, target=1)
win.Fence(MPI.MODE_NOSUCCEED)
assert words[0] == left

got = array("q", [0])
win.Lock(0, MPI.LOCK_SHARED)
win.Rget(got, 0, target=1).Wait()
assert got[0] == 5 * world.size
try:
    win.Get(got, 99)
except MPI.Exception as error:
    assert error.Get_error_class() == MPI.ERR_RANK
    assert is_hosts or "no rank 99" in str(error)
else:
    raise AssertionError("a get from a rank that does not exist succeeded")
win.Unlock(0)

deleted = []
key = MPI.Win.Create_keyval(delete_fn=lambda _win, _key, value: deleted.append(value))
win.Set_attr(key, "kept")
assert win.Get_attr(key) == "kept"
win.Free()
assert deleted == ["kept"]
MPI.Win.Free_keyval(key)

if world.rank == 0:
    print("passed")
