/* Two ranks exchange messages for three seconds or more, and rank 0 is late for each. */
#include "work.h"

#include <mpi.h>

int main(void) {
    int rank, value = 0;
    MPI_Init(0, 0);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int round = 0; round < 300; round++) {
        if (rank == 0) nap(10), MPI_Send(&value, 1, MPI_INT, 1, 0, MPI_COMM_WORLD);
        else MPI_Recv(&value, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Barrier(MPI_COMM_WORLD);
    }
    return MPI_Finalize();
}
