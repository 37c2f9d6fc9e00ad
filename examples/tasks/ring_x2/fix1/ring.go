// Package ring keeps the latest few lines of a log.
package ring

// Ring is a queue of fixed capacity.
type Ring struct {
	lines       []string
	first, size int
}

// New makes a ring that holds up to capacity lines, and at least one.
func New(capacity int) *Ring {
	return &Ring{lines: make([]string, max(capacity, 1))}
}

// Push adds a line. A full ring drops its oldest.
func (r *Ring) Push(line string) {
	r.lines[(r.first+r.size)%len(r.lines)] = line
	if r.size < len(r.lines) {
		r.size++
	}
}

// Len is the number of lines held.
func (r *Ring) Len() int {
	return r.size
}

// Pop takes out the oldest line, if there is one.
func (r *Ring) Pop() (string, bool) {
	if r.size == 0 {
		return "", false
	}
	line := r.lines[r.first]
	r.first = (r.first + 1) % len(r.lines)
	r.size--
	return line, true
}
