package main

//go:noinline
func heavy() (value uint64) {
	for i := 0; i < 400000000; i++ {
		value = value*6364136223846793005 + 1
	}
	return value
}

func main() { println(heavy()) }
