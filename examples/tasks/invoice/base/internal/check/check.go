// Package check holds the tests' assertions.
package check

import (
	"os"
	"testing"
)

// Equal fails the test unless the texts are the same.
func Equal(t *testing.T, got, want string) {
	t.Helper()
	if got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

// Golden fails the test unless the file holds got. UPDATE_GOLDEN=1 rewrites the file first.
func Golden(t *testing.T, got, path string) {
	t.Helper()
	if os.Getenv("UPDATE_GOLDEN") != "" {
		os.WriteFile(path, []byte(got), 0o644)
	}
	want, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	Equal(t, got, string(want))
}
