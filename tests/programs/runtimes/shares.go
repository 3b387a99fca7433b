// `heavy` takes three times as long as `light`, which is inlined.
package main

//go:noinline
func heavy(n int) int {
	x := 1
	for i := 0; i < n; i++ {
		x = (x*31 + i) % 1000003 // HOT
	}
	return x
}

func light(n int) int {
	x := 2
	for i := 0; i < n; i++ {
		x = (x*31 + i) % 1000003
	}
	return x
}

//go:noinline
func driver(n int) int { return heavy(3*n) + light(n) }

func main() {
	sum := make(chan int)
	for round := 0; round < 20; round++ {
		go func() { sum <- driver(2000000) }()
		print(<-sum % 2)
	}
}
