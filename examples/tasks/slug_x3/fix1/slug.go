// Package slug turns titles into parts of addresses.
package slug

import (
	"strconv"
	"strings"
	"unicode"
)

// Of joins a title's words with hyphens. A title without any is "untitled".
func Of(title string) string {
	words := strings.FieldsFunc(strings.ToLower(title), func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r)
	})
	if len(words) == 0 {
		return "untitled"
	}
	return strings.Join(words, "-")
}

// Cut shortens a slug to at most limit letters.
func Cut(slug string, limit int) string {
	if len(slug) <= limit {
		return slug
	}
	return strings.TrimRight(slug[:limit], "-")
}

// Numbered ends a slug with a number, in at most limit letters.
func Numbered(slug string, number, limit int) string {
	suffix := "-" + strconv.Itoa(number)
	return Cut(slug, limit) + suffix
}
