// Package money holds exact amounts.
package money

import "fmt"

// Cents is an amount of money. Credits are negative.
type Cents int64

// String gives the amount in dollars, as in -12.05.
func (c Cents) String() string {
	rest := c % 100
	if rest < 0 {
		rest = -rest
	}
	return fmt.Sprintf("%d.%02d", c/100, rest)
}

// Sum adds amounts up.
func Sum(amounts ...Cents) (total Cents) {
	for _, amount := range amounts {
		total += amount
	}
	return total
}
