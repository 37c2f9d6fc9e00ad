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

func TestCutKeepsLettersWhole(t *testing.T) {
	if got := Cut("crème-brûlée", 3); got != "crè" {
		t.Fatalf("%q", got)
	}
}
