/* A tool of the program's own on MPI's profiling interface, so that one call passes under both of its names. */
#include <mpi.h>

int MPI_Allreduce(const void *out, void *in, int count, MPI_Datatype type, MPI_Op operation, MPI_Comm ranks) {
    return PMPI_Allreduce(out, in, count, type, operation, ranks);
}
