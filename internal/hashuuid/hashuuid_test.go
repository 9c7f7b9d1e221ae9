package hashuuid

import "testing"

// The expected values are those of format version 1.
func TestUUIDsMatchFormatVersion1(t *testing.T) {
	name := []byte("order 1")
	for expected, actual := range map[string]string{
		"3f8575c6-57b3-5a90-861a-78f4611d1bdb": NewV5(name).String(),
		"cc79c564-ee7e-817f-8cde-77edb3eb28c9": NewV8(name).String(),
	} {
		if actual != expected {
			t.Errorf("got %s, expected %s", actual, expected)
		}
	}
}
