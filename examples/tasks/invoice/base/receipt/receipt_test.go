package receipt_test

import (
	"testing"

	"example.com/invoice/internal/check"
	"example.com/invoice/receipt"
)

func TestRender(t *testing.T) {
	cases := map[string][]receipt.Line{
		"short names": {{"tea", 350}, {"scone", 425}},
	}
	for name, lines := range cases {
		t.Run(name, func(t *testing.T) { check.Golden(t, receipt.Render(lines), "testdata/two_lines.txt") })
	}
}
