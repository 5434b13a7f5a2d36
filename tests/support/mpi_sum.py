"""An MPI program that needs no compiler: `mpi_sum.py LIBRARY [GATE]`."""

import ctypes
import os
import sys
import time

mpi = ctypes.CDLL(sys.argv[1], ctypes.RTLD_GLOBAL)
world, integer, add = (
    ctypes.byref(ctypes.c_char.in_dll(mpi, f"ompi_mpi_{name}"))
    for name in ("comm_world", "int", "op_sum")
)
rank, total = ctypes.c_int(), ctypes.c_int()
mpi.MPI_Init(None, None)
mpi.MPI_Comm_rank(world, ctypes.byref(rank))
for gate in sys.argv[2:]:
    open(f"{gate}.{rank.value}", "w").close()
    while not os.path.exists(gate):
        time.sleep(0.02)
own = ctypes.c_int(10**rank.value)
mpi.MPI_Allreduce(ctypes.byref(own), ctypes.byref(total), 1, integer, add, world)
# In one write: an unbuffered `print` makes one for each word, and mpirun mixes the ranks' writes.
os.write(1, f"{rank.value} {os.environ['RUNRIG_NODE']} {total.value}\n".encode())
mpi.MPI_Finalize()
