package slug

import "testing"

func TestOf(t *testing.T) {
	if got := Of("Hello, World!"); got != "hello-world" {
		t.Fatal(got)
	}
}

func TestATitleWithoutLetters(t *testing.T) {
	if got := Of("?!"); got != "untitled" {
		t.Fatal(got)
	}
}
