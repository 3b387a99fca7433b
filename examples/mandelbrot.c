/* The MPI program of docs/how-to/mpi.md. It zooms into the Mandelbrot set. Give it `--deal` for the mended form. */
#include <mpi.h>
#include <stdio.h>
#include <string.h>

enum { SIDE = 480, FRAMES = 12, MOST_STEPS = 1000 };

static int escape_steps(double real, double imaginary) {
    double x = 0, y = 0;
    int steps = 0;
    for (; x * x + y * y < 4 && steps < MOST_STEPS; steps++) {
        double next_x = x * x - y * y + real;
        y = 2 * x * y + imaginary;
        x = next_x;
    }
    return steps;
}

__attribute__((noinline)) static long render_row(int row, double width) {
    long steps = 0;
    for (int column = 0; column < SIDE; column++)
        steps += escape_steps(-0.2 + width * (column - SIDE / 2) / SIDE, 0.7 + width * (row - SIDE / 2) / SIDE);
    return steps;
}

int main(int count, char **arguments) {
    int rank, ranks, deals = count > 1 && strcmp(arguments[1], "--deal") == 0;
    MPI_Init(&count, &arguments);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    double start = MPI_Wtime(), width = 2;
    long total = 0;
    for (int frame = 0; frame < FRAMES; frame++, width *= 0.97) {
        long steps = 0;
        for (int row = 0; row < SIDE; row++)
            if (rank == (deals ? row % ranks : row * ranks / SIDE)) steps += render_row(row, width);
        MPI_Allreduce(MPI_IN_PLACE, &steps, 1, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
        total += steps;
    }
    if (rank == 0) printf("%ld steps in %.2f s\n", total, MPI_Wtime() - start);
    MPI_Finalize();
}
