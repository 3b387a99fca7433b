"""The ring of exchange.c, through mpi4py."""

from array import array

from mpi4py import MPI

world = MPI.COMM_WORLD
following, previous = (world.rank + 1) % world.size, (world.rank - 1) % world.size
received, total = array("i", [0] * 100), array("i", [0])
for _ in range(10):
    sent = array("i", [world.rank] * 25)
    MPI.Request.Waitall([world.Irecv(received, MPI.ANY_SOURCE, 7), world.Isend(sent, following, 7)])
    world.Sendrecv([received, 2], previous, 8, [sent, 2], following, 8)
    world.Allreduce([sent, 1], total)
if world.rank == 0:
    print(total[0])
