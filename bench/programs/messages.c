/* Prints the nanoseconds of one MPI call, as a rank sends to itself for that many calls, and those of two rdtsc. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <x86intrin.h>

int main(int count, char **arguments) {
    MPI_Init(&count, &arguments);
    long calls = atol(arguments[1]), sent = 0, received;
    double start = MPI_Wtime();
    for (long made = 0; made < calls; made += 3) {
        MPI_Request request;
        MPI_Irecv(&received, 1, MPI_LONG, 0, 0, MPI_COMM_WORLD, &request);
        MPI_Send(&sent, 1, MPI_LONG, 0, 0, MPI_COMM_WORLD);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    double middle = MPI_Wtime();
    for (long made = 0; made < calls; made++) sent += __rdtsc() - __rdtsc();
    printf("%f %f\n", (middle - start) * 1e9 / calls, (MPI_Wtime() - middle) * 1e9 / calls);
    MPI_Finalize();
}
