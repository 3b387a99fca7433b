/* Two ranks with uneven work, which meet in the way that the shape names. It runs as `shape.h` says. */
#include "shape.h"

#include <mpi.h>
#include <string.h>

int main(int argument_count, char **arguments) {
    static double sent[1 << 15], received[1 << 15];
    int rank, is_done, rounds;
    MPI_Request requests[2];
    MPI_Init(0, 0);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Barrier(MPI_COMM_WORLD);
    read_arguments(arguments);
    taut_begin("measured");
    for (rounds = 0; rounds < 100 * length; rounds++) {
        rank == (strcmp(arguments[1], "alternating") == 0 && rounds % 2) ? target(10) : other(6);
        if (strcmp(arguments[1], "halo") == 0 || strcmp(arguments[1], "polling") == 0) {
            MPI_Irecv(received, 1 << 15, MPI_DOUBLE, !rank, 0, MPI_COMM_WORLD, &requests[0]);
            MPI_Isend(sent, 1 << 15, MPI_DOUBLE, !rank, 0, MPI_COMM_WORLD, &requests[1]);
            if (arguments[1][0] == 'h') MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
            else do MPI_Testall(2, requests, &is_done, MPI_STATUSES_IGNORE); while (!is_done);
        } else {
            MPI_Allreduce(sent, received, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
        }
        other(2);
    }
    taut_end();
    if (rank == 0) printf("%g\n", (now() - began) / rounds);
    MPI_Finalize();
}
