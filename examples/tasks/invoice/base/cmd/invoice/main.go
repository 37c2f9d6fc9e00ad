// Command invoice prints a sample receipt.
package main

import (
	"fmt"

	"example.com/invoice/money"
	"example.com/invoice/receipt"
)

func main() {
	fmt.Print(receipt.Render([]receipt.Line{{Name: "tea for two", Amount: money.Sum(350, 350)}}))
}
