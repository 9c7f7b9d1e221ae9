// Package sse writes server-sent events.
package sse

import (
	"context"
	"errors"
	"net/http"
	"time"

	"freshet.test/freshet/service"
)

const (
	// MediaType is the content type of a stream.
	MediaType = "text/event-stream"
	// WriteTimeout is how long a client of a streamed response may read nothing before it is disconnected.
	WriteTimeout = 30 * time.Second

	retryField        = "retry: 1000\n\n"
	keepAliveInterval = 15 * time.Second
)

// StreamMessages sends first, which may be nil, and then each result of waitForMessage, which returns nil after its timeout. It
// returns on any error, and when the caller's bearer token expires. The client then reconnects.
func StreamMessages(ctx context.Context, response http.ResponseWriter, first []byte, waitForMessage func(context.Context, time.Duration) ([]byte, error)) {
	ctx, stop := service.WhileAuthorized(ctx)
	defer stop()
	response.Header().Set("Content-Type", MediaType)
	response.Header().Set("X-Accel-Buffering", "no")
	controller := http.NewResponseController(response)
	for message := append([]byte(retryField), first...); ; {
		deadlineErr := controller.SetWriteDeadline(time.Now().Add(WriteTimeout))
		_, err := response.Write(message)
		if errors.Join(deadlineErr, err, controller.Flush()) != nil {
			return
		}
		if message, err = waitForMessage(ctx, keepAliveInterval); err != nil || ctx.Err() != nil {
			return
		} else if message == nil {
			message = []byte(": keep-alive\n\n")
		}
	}
}
