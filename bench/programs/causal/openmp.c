/* An uneven parallel loop after a serial part. */
#include "shape.h"

int main(int argument_count, char **arguments) {
    read_arguments(arguments);
    for (;;) {
        other(2);
#pragma omp parallel for num_threads(2) schedule(static)
        for (int row = 0; row < 8; row++) row < 4 ? target(2.5) : other(1.5);
        visit();
    }
}
