package ports

import (
	"fmt"
	"testing"
)

func TestOnePort(t *testing.T) {
	if got, err := Parse("443"); err != nil || got != (Range{443, 443}) {
		t.Errorf("got %v, %v", got, err)
	}
}

func ExampleRange_Contains() {
	r, _ := Parse("8000-8010")
	fmt.Println(r.Contains(8010), r.Contains(8011))
	// Output: true false
}
