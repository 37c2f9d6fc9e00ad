// Package site gives each page an address of its own.
package site

import "example.com/slug"

// Limit is the most letters that an address has.
const Limit = 12

// Site holds the addresses that are taken.
type Site map[string]bool

// Add returns a new page's address.
func (s Site) Add(title string) string {
	plain := slug.Of(title)
	address := slug.Cut(plain, Limit)
	for number := 2; s[address]; number++ {
		address = slug.Numbered(plain, number, Limit)
	}
	s[address] = true
	return address
}
