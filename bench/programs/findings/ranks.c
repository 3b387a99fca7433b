/* MPI programs with one fault each. They are run and marked as those of faults.c are. */
#include <mpi.h>
#include <stdio.h>
#include <string.h>

#define WORK(thousands) for (long left = 1000L * (thousands), x = 1; left > 0; left--) __asm__ volatile("imul %0, %0" : "+r"(x))
#define APART __attribute__((noinline)) static

enum { CELLS = 1 << 20 };
static int rank, is_mended;
static double sent[CELLS], received[CELLS];

APART void refine(int thousands) {
    WORK(thousands);  // fault: mesh
}

APART void sum(void) {
    MPI_Allreduce(MPI_IN_PLACE, sent, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);  // fault: skipped
}

APART void exchange(int cells, int tag) {
    MPI_Sendrecv(sent, cells, MPI_DOUBLE, 1 - rank, tag, received, cells, MPI_DOUBLE, 1 - rank, 7, MPI_COMM_WORLD, MPI_STATUS_IGNORE);  // fault: volume, tag
}

int main(int count, char **arguments) {
    const char *name = arguments[1];
    MPI_Init(&count, &arguments);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    is_mended = count > 2;
    double start = MPI_Wtime();
    for (int step = 0; step < 300; step++) {
        int goes_wrong = !is_mended && rank == 1 && step == 37;
        WORK(2000);
        if (!strcmp(name, "mesh")) refine(is_mended ? 2000 : 4000 * rank);
        if (!strcmp(name, "volume")) exchange(is_mended ? 1000 : CELLS, 7);
        if (!strcmp(name, "tag")) exchange(100, goes_wrong ? 8 : 7);
        if (strcmp(name, "skipped") || !goes_wrong) sum();  // fault: skipped
    }
    if (rank == 0) printf("%f\n", MPI_Wtime() - start);
    return MPI_Finalize();
}
