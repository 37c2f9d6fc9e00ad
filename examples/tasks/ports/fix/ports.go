// Package ports reads ranges of TCP ports, such as 8000-8010.
package ports

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
)

// ErrBackwards means that a range ends before it starts.
var ErrBackwards = errors.New("the range runs backwards")

// A Range includes both its ends.
type Range struct {
	First, Last uint16
}

// Parse reads one port, or two joined by a hyphen.
func Parse(text string) (Range, error) {
	first, last, found := strings.Cut(text, "-")
	if !found {
		last = first
	}
	var ends [2]uint16
	for i, part := range []string{first, last} {
		port, err := strconv.ParseUint(part, 10, 16)
		if err != nil {
			return Range{}, fmt.Errorf("ports %q: %w", text, err)
		}
		ends[i] = uint16(port)
	}
	if ends[0] > ends[1] {
		return Range{}, fmt.Errorf("ports %q: %w", text, ErrBackwards)
	}
	return Range{ends[0], ends[1]}, nil
}

// Contains reports whether port is in the range.
func (r Range) Contains(port uint16) bool {
	return r.First <= port && port <= r.Last
}
