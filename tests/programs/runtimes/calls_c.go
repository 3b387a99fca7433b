// `waiting` waits in C, on another stack.
package main

// static void wait_for_line(void) { char line; extern long read(int, void *, unsigned long); read(0, &line, 1); }
import "C"

//go:noinline
func waiting() { C.wait_for_line() }

func main() { waiting() }
