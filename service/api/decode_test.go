package api

import (
	"fmt"
	"testing"
)

func TestDecodeAcceptsIntegerWithFractionOrExponent(t *testing.T) {
	const notWhole = "price must be a whole number"
	for number, expected := range map[string]string{
		"850": "850", "850.0": "850", "8.5E+2": "850", "-0.0": "0", "9007199254740993.0": "9007199254740993", "1e19": "price is out of range",
		"8.5": notWhole, "1.0000000000000000001": notWhole, "1e999999999": notWhole, `"850"`: notWhole, "true": notWhole,
	} {
		var line struct {
			Quantity *int64 `json:"quantity"`
			Price    int64  `json:"price"`
		}
		err := Decode([]byte(`{"quantity": 2.0, "price": `+number+`}`), &line)
		if actual := fmt.Sprint(line.Price); err == nil && (actual != expected || *line.Quantity != 2) || err != nil && err.Error() != expected {
			t.Errorf("%s: actual %s, %v; expected %s", number, actual, err, expected)
		}
	}
}
