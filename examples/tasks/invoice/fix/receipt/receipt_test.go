package receipt_test

import (
	"testing"

	"example.com/invoice/internal/check"
	"example.com/invoice/receipt"
)

func TestRender(t *testing.T) {
	cases := map[string]struct {
		lines  []receipt.Line
		golden string
	}{
		"short names": {[]receipt.Line{{"tea", 350}, {"scone", 425}}, "testdata/two_lines.txt"},
		"long name":   {[]receipt.Line{{"blackcurrant cordial", 200}}, "testdata/cut_name.txt"},
	}
	for name, c := range cases {
		t.Run(name, func(t *testing.T) { check.Golden(t, receipt.Render(c.lines), c.golden) })
	}
}
