// Package workers runs a function over many values at once.
package workers

import "sync"

// Map calls f on every input, each in a goroutine of its own.
// The results are in the order of the inputs.
func Map[In, Out any](inputs []In, f func(In) Out) []Out {
	results := make([]Out, len(inputs))
	var running sync.WaitGroup
	for i, input := range inputs {
		running.Add(1)
		go func() {
			defer running.Done()
			results[i] = f(input)
		}()
	}
	running.Wait()
	return results
}
