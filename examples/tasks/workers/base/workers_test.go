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
