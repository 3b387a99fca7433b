/* One job of a build or one stage of a pipeline. `job target|other UNITS PERCENT [lines]` works for UNITS, less PERCENT
 * in `target`. With `lines` it does so for each line of its input, which it copies to its output. */
#include "../causal/shape.h"

#include <string.h>

int main(int count, char **arguments) {
    scale = 1 - atof(arguments[3]) / 100;
    void (*step)(double) = strcmp(arguments[1], "target") ? other : target;
    if (count < 5) return step(atof(arguments[2])), 0;
    for (char line[256]; fgets(line, sizeof line, stdin); fputs(line, stdout)) step(atof(arguments[2]));
}
