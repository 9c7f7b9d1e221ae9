package fresh_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"freshet.test/freshet/queryapi/fresh"
)

func ExampleGuard_Middleware() {
	ctx, stop := context.WithCancel(context.Background())
	tickets, err := newReadModel(ctx)
	if err != nil {
		log.Fatal(err)
	}

	guard := fresh.New(tickets.db, "tickets")
	go guard.Run(ctx)
	handler := guard.Middleware(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintln(w, "the list, read from the schema tickets")
	}))

	token := newTicketToken(1, 1) // as outbox.Append returned it
	sendRequest := func(prefer string) {
		request, response := httptest.NewRequest(http.MethodGet, "/tickets", nil), httptest.NewRecorder()
		request.Header.Set(fresh.TokenHeader, token.String())
		request.Header.Set("Prefer", prefer)
		handler.ServeHTTP(response, request)
		fmt.Println(response.Code, http.StatusText(response.Code))
	}
	sendRequest("wait=0")
	if err := tickets.applyTokens(ctx, token); err != nil { // as the projector does
		log.Fatal(err)
	}
	sendRequest("wait=60")

	stop()
	tickets.db.Close()
	// Output:
	// 503 Service Unavailable
	// 200 OK
}
