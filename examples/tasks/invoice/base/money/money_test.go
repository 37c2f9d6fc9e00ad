package money

import (
	"testing"

	"example.com/invoice/internal/check"
)

func TestString(t *testing.T) {
	cases := []struct {
		name   string
		amount Cents
		want   string
	}{
		{"charge", 1205, "12.05"},
		{"credit", -1205, "-12.05"},
	}
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) { check.Equal(t, c.amount.String(), c.want) })
	}
}
