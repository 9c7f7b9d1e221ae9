package orderview

import (
	"slices"
	"time"

	"github.com/cespare/xxhash/v2"

	"freshet.test/freshet/internal/order/orderevent"
)

// termKind distinguishes equal texts in different fields. The inverted index stores integers, which are cheaper than
// text in PostgreSQL and have no size limit: a term is a 62-bit hash and a 2-bit kind. With a million words, one search
// in 4 × 10^12 has a hash collision.
type termKind uint64

const (
	customerTerm termKind = iota
	countryTerm
	skuTerm
	wordTerm
)

// periodBits are the base-2 logarithms of the period lengths in seconds under which an order is also indexed: about 9
// hours, 3 days and 24 days.
var periodBits = [...]int64{15, 18, 21}

// maxPeriodTerms is small because each search term costs a pass over the index's pending list.
const maxPeriodTerms = 9

// ComputeOrderTerms returns the terms by which an order is found, sorted and distinct.
func ComputeOrderTerms(customerID, country string, placedAt time.Time, lines []orderevent.Line) []int64 {
	terms, words := make([]int64, 0, 8+6*len(lines)), make([]string, 0, 8)
	for _, bits := range periodBits {
		terms = append(terms, computePeriodTerm(placedAt.Unix()>>bits, bits))
	}
	terms = appendTerms(appendTerms(terms, customerTerm, customerID), countryTerm, country)
	for _, line := range lines {
		words = AppendWords(words[:0], line.Name)
		terms = appendTerms(appendTerms(terms, skuTerm, line.SKU), wordTerm, words...)
	}
	slices.Sort(terms)
	return slices.Compact(terms)
}

// ComputeSearchTerms returns the terms that every order with these values has. An empty value matches any.
func ComputeSearchTerms(customerID, country, sku string, words []string) []int64 {
	terms := appendTerms(appendTerms(nil, customerTerm, customerID), countryTerm, country)
	return appendTerms(appendTerms(terms, skuTerm, sku), wordTerm, words...)
}

// ComputePeriodTerms returns the terms of the periods that cover first to last, or nil if that takes more than
// maxPeriodTerms.
func ComputePeriodTerms(first, last time.Time) (terms []int64) {
	for _, bits := range periodBits {
		if from, to := first.Unix()>>bits, last.Unix()>>bits; to-from < maxPeriodTerms {
			for period := from; period <= to; period++ {
				terms = append(terms, computePeriodTerm(period, bits))
			}
			break
		}
	}
	return terms
}

func computePeriodTerm(period, bits int64) int64 { return period<<8 | bits }

func appendTerms(terms []int64, kind termKind, texts ...string) []int64 {
	for _, text := range texts {
		if text != "" {
			terms = append(terms, int64(xxhash.Sum64String(text)<<2|uint64(kind)))
		}
	}
	return terms
}
