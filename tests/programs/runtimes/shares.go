// `heavy` takes three times as long as `light`, which is inlined.
// The loops do not divide. A division needs register moves, which Go's line table gives to the caller.
package main

//go:noinline
func heavy(n int) int {
	x := 1
	for i := 0; i < n; i++ {
		x = x*x + i // HOT
	}
	return x
}

func light(n int) int {
	x := 2
	for i := 0; i < n; i++ {
		x = x*x + i
	}
	return x
}

//go:noinline
func driver(n int) int { return heavy(3*n) + light(n) }

func main() {
	sum := make(chan int)
	for round := 0; round < 20; round++ {
		go func() { sum <- driver(7000000) }()
		print(<-sum % 2)
	}
}
