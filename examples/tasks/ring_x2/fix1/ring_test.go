package ring

import "testing"

func TestLinesComeOutInOrder(t *testing.T) {
	r := New(3)
	r.Push("a")
	r.Push("b")
	if line, ok := r.Pop(); line != "a" || !ok || r.Len() != 1 {
		t.Fatalf("got %q, %v, with %d left", line, ok, r.Len())
	}
}

func TestPopOfAnEmptyRing(t *testing.T) {
	r := New(2)
	if line, ok := r.Pop(); ok || r.Len() != 0 {
		t.Fatalf("got %q, %v, with %d left", line, ok, r.Len())
	}
}
