package load

import (
	"encoding/json/v2"
	"fmt"
	"iter"
	"math/rand/v2"
	"strings"
	"time"

	"freshet.test/freshet/internal/order/orderevent"
)

const (
	linesPerOrder = 3
	customerCount = 50_000
	salesPeriod   = 30 * 24 * time.Hour
)

var (
	firstSale = time.Date(2026, time.January, 1, 0, 0, 0, 0, time.UTC)

	// Each combination is a product: 4,000 in all.
	colors    = strings.Fields("Red Blue Green White Black Ivory Pink Amber Teal Grey")
	materials = strings.Fields("ceramic glass oak linen copper enamel wicker felt marble paper")
	articles  = strings.Split("mug,teapot,lantern,cake stand,photo frame,coat hook,jam jar,tray,bowl,vase,candle holder,doormat,"+
		"lunch box,egg cup,wall clock,bird house,napkin ring,bread bin,coaster,plant pot,jug,mirror,basket,bunting,cushion cover,"+
		"door sign,notebook,gift bag,trinket box,apron,butter dish,lamp shade,money bank,spice rack,bookend,garland,salt cellar,"+
		"pencil case,watering can,café stool", ",")

	markets = []struct{ country, currency string }{
		{"United Kingdom", "GBP"}, {"United Kingdom", "GBP"}, {"United Kingdom", "GBP"}, {"United Kingdom", "GBP"},
		{"Germany", "EUR"}, {"France", "EUR"}, {"Ireland", "EUR"}, {"United States", "USD"},
	}
)

// Order is the body of POST /v1/orders.
type Order struct {
	OrderID string `json:"orderId"`
	orderevent.Placed
}

// GenerateOrder returns the nth order of a synthetic data set. The same seed and n always give the same order.
func GenerateOrder(seed uint64, n int) Order {
	random := rand.New(rand.NewPCG(seed, uint64(n)))
	// The distribution is skewed: a tenth of the products, and of the customers, accounts for a third of the sales.
	drawSkewed := func(count int) int {
		u := random.Float64()
		return int(u * u * float64(count))
	}
	customer := drawSkewed(customerCount)
	market := markets[customer%len(markets)]
	order := Order{OrderID: fmt.Sprintf("order-%d-%d", seed, n),
		CustomerID: fmt.Sprint("customer-", customer), Currency: market.currency, Country: market.country,
		PlacedAt: firstSale.Add(time.Duration(random.Int64N(int64(salesPeriod))).Truncate(time.Second)),
		Lines:    make([]orderevent.Line, linesPerOrder)}
	for i := range order.Lines {
		product := drawSkewed(len(colors) * len(materials) * len(articles))
		article, style := product%len(articles), product/len(articles)
		order.Lines[i] = orderevent.Line{
			SKU:      fmt.Sprintf("SKU-%04d", product),
			Name:     colors[style%len(colors)] + " " + materials[style/len(colors)] + " " + articles[article],
			Quantity: int64(1 + drawSkewed(12)), UnitPrice: int64(95 + product*37%50*50),
		}
	}
	return order
}

// GenerateLines yields orders 1 to count as the lines of a file.
func GenerateLines(seed uint64, count int) iter.Seq2[Line, error] {
	return func(yield func(Line, error) bool) {
		for n := 1; n <= count; n++ {
			text, err := json.Marshal(GenerateOrder(seed, n))
			if !yield(Line{Number: n, Text: text}, err) {
				return
			}
		}
	}
}
