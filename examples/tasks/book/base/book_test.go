package book

import "testing"

func TestPost(t *testing.T) {
	var b Book
	b.Post(500)
	b.Post(-120)
	if got := b.Balance(); got != 380 {
		t.Errorf("balance = %d, want 380", got)
	}
}

func TestUnknownEntry(t *testing.T) {
	var b Book
	if err := b.Void(3); err != ErrNoEntry {
		t.Errorf("err = %v, want ErrNoEntry", err)
	}
}
