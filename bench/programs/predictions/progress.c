/* Two uneven ranks. A send of 4 kB ends only once its receiver is in MPI again. `progress PERCENT` does PERCENT less
 * work in `target`, and prints the length of the loop. */
#include "../causal/shape.h"

#include <mpi.h>

int main(int count, char **arguments) {
    static char in[4096], out[4096];
    int rank;
    scale = 1 - atof(arguments[1]) / 100;
    MPI_Init(&count, &arguments);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Barrier(MPI_COMM_WORLD);
    double start = now();
    taut_begin("measured");
    for (int round = 0; round < 80; round++) {
        MPI_Request request;
        MPI_Irecv(in, sizeof in, MPI_CHAR, 1 - rank, 0, MPI_COMM_WORLD, &request);
        rank ? target(10) : other(4);
        MPI_Send(out, sizeof out, MPI_CHAR, 1 - rank, 0, MPI_COMM_WORLD);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    taut_end();
    if (!rank) printf("%g\n", now() - start);
    MPI_Finalize();
}
