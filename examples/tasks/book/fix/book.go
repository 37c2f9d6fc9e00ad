// Package book keeps a running account of amounts, in cents.
package book

import "errors"

// ErrNoEntry means that an id names no live entry.
var ErrNoEntry = errors.New("no such entry")

type entry struct {
	cents  int64
	voided bool
}

// A Book is a list of entries and their sum. The zero value is an empty book.
type Book struct {
	entries []entry
	balance int64
}

// Post adds an entry and returns its id.
func (b *Book) Post(cents int64) int {
	b.entries = append(b.entries, entry{cents: cents})
	b.balance += cents
	return len(b.entries) - 1
}

// Void takes an entry out of the balance.
func (b *Book) Void(id int) error {
	if id < 0 || id >= len(b.entries) || b.entries[id].voided {
		return ErrNoEntry
	}
	b.entries[id].voided = true
	b.balance -= b.entries[id].cents
	return nil
}

// Balance is the sum of the live entries.
func (b *Book) Balance() int64 {
	return b.balance
}
