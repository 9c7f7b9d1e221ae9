package readdb

import (
	"fmt"
	"strings"
)

// SanitizeText truncates text to 2,000 characters, and replaces the bytes that PostgreSQL cannot store.
func SanitizeText(text string) string {
	return strings.ToValidUTF8(strings.ReplaceAll(fmt.Sprintf("%.2000s", text), "\x00", "\uFFFD"), "\uFFFD")
}
