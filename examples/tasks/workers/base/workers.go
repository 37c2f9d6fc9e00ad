// Package workers runs a function over many values at once.
package workers

// Map calls f on every input, each in a goroutine of its own.
func Map[In, Out any](inputs []In, f func(In) Out) []Out {
	finished := make(chan Out)
	for _, input := range inputs {
		go func() { finished <- f(input) }()
	}
	results := make([]Out, 0, len(inputs))
	for range inputs {
		results = append(results, <-finished)
	}
	return results
}
