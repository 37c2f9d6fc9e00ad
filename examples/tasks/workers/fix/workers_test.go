package workers

import (
	"fmt"
	"strings"
	"testing"

	"example.com/expect"
)

func TestMapOne(t *testing.T) {
	for _, f := range []func(string) string{strings.ToUpper, strings.ToTitle} {
		t.Run(fmt.Sprintf("%p", f), func(t *testing.T) { expect.Same(t, Map([]string{"a"}, f), []string{"A"}) })
	}
}

// Each call waits for the next one, so they finish last to first.
func TestMapKeepsOrder(t *testing.T) {
	if testing.Short() {
		return
	}
	inputs, done := make([]int, *size), make([]chan struct{}, *size+1)
	for i := range done {
		done[i] = make(chan struct{})
	}
	for i := range inputs {
		inputs[i] = i
	}
	close(done[*size])
	expect.Same(t, Map(inputs, func(i int) int {
		<-done[i+1]
		close(done[i])
		return i
	}), inputs)
}
