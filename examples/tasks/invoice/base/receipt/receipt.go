// Package receipt lays out a bill as text.
package receipt

import (
	"fmt"

	"example.com/invoice/money"
)

const nameWidth = 12

// A Line is one thing that was bought or returned.
type Line struct {
	Name   string
	Amount money.Cents
}

// Render gives a row for each line, and one for the total.
func Render(lines []Line) string {
	text, total := "", money.Cents(0)
	for _, line := range lines {
		text += row(line.Name, line.Amount)
		total += line.Amount
	}
	return text + row("total", total)
}

func row(name string, amount money.Cents) string {
	return fmt.Sprintf("%-*s%8s\n", nameWidth, name, amount)
}
