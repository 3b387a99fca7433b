// `main` computes in C, on another stack, until it is ended. With an argument, it waits there.
package main

// #cgo LDFLAGS: -lm
// #include <math.h>
// #include <unistd.h>
// static void wait_for_line(void) { char line; read(0, &line, 1); }
// __attribute__((noinline)) static double compute(void) { double sum = 0; for (long i = 0; i < 1L << 40; i++) sum += sin(i); return sum; }
import "C"
import "os"

func main() {
	if len(os.Args) > 1 {
		C.wait_for_line()
	} else {
		C.compute()
	}
}
