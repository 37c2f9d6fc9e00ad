// Package money holds exact amounts.
package money

import "fmt"

// Cents is an amount of money. Credits are negative.
type Cents int64

// String gives the amount in dollars, as in -12.05.
func (c Cents) String() string {
	sign := ""
	if c < 0 {
		sign, c = "-", -c
	}
	return fmt.Sprintf("%s%d.%02d", sign, c/100, c%100)
}

// Sum adds amounts up.
func Sum(amounts ...Cents) (total Cents) {
	for _, amount := range amounts {
		total += amount
	}
	return total
}
