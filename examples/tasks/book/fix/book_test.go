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

func TestVoidTwice(t *testing.T) {
	var b Book
	b.Post(500)
	id := b.Post(200)
	if err := b.Void(id); err != nil {
		t.Fatal(err)
	}
	if err := b.Void(id); err != ErrNoEntry {
		t.Errorf("second err = %v, want ErrNoEntry", err)
	}
	if got := b.Balance(); got != 500 {
		t.Errorf("balance = %d, want 500", got)
	}
}
