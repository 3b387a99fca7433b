/* Two ranks, one of which is late for each exchange, and for the end. The other spins in MPI meanwhile. */
#include "work.h"

#include <mpi.h>

int main(int count, char **arguments) {
    int rank, own = 0, other, is_done = 0;
    MPI_Request request;
    MPI_Init(0, 0);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Barrier(MPI_COMM_WORLD);
    for (int round = 0; round < 7; round++) {
        int is_late = rank == round % 2;
        taut_begin(is_late ? "long" : "short");
        nap(is_late ? 50 : 20);
        taut_end();
        if (round == 6) break;
        if (round < 2) {
            MPI_Allreduce(&own, &other, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
            continue;
        }
        MPI_Irecv(&other, 1, MPI_INT, !rank, 0, MPI_COMM_WORLD, &request);
        MPI_Send(&own, 1, MPI_INT, !rank, 0, MPI_COMM_WORLD);
        if (round < 4) MPI_Wait(&request, MPI_STATUS_IGNORE);
        else do MPI_Test(&request, &is_done, MPI_STATUS_IGNORE); while (!is_done);
    }
    MPI_Finalize();
}
