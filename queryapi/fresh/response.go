package fresh

import (
	"bufio"
	"maps"
	"net"
	"net/http"

	"freshet.test/freshet/service/problem"
)

// verifyingWriter checks the pool again before the response header is sent, because the handler may have read through
// a connection that was opened after the request's tokens were checked.
type verifyingWriter struct {
	http.ResponseWriter
	isSameServer func() bool
	// rejectionHeader is the header before the handler ran. It is nil if the request has no token or Max-Staleness.
	rejectionHeader http.Header
	isVerified      bool
	err             error
}

// verifyServer returns an error if it has replaced the handler's response with a 503.
func (w *verifyingWriter) verifyServer() error {
	if w.isVerified {
		return w.err
	}
	if w.isVerified = true; w.isSameServer() {
		return nil
	}
	if w.rejectionHeader != nil {
		clear(w.Header())
		maps.Copy(w.Header(), w.rejectionHeader)
		w.err = ErrMultipleServers
	}
	setFreshnessHeaders(w.Header(), unknownAsOf, 0)
	if w.err != nil {
		problem.Unavailable.New("%v", w.err).ServeHTTP(w.ResponseWriter, nil)
	}
	return w.err
}

func (w *verifyingWriter) WriteHeader(status int) {
	if status < http.StatusOK || w.verifyServer() == nil {
		w.ResponseWriter.WriteHeader(status)
	}
}

func (w *verifyingWriter) Write(body []byte) (int, error) {
	if err := w.verifyServer(); err != nil {
		return 0, err
	}
	return w.ResponseWriter.Write(body)
}

func (w *verifyingWriter) FlushError() error {
	_ = w.verifyServer() // a 503 is flushed too
	return http.NewResponseController(w.ResponseWriter).Flush()
}

// Flush and Hijack serve handlers that use a type assertion instead of [http.ResponseController].
func (w *verifyingWriter) Flush() { _ = w.FlushError() }

func (w *verifyingWriter) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	if err := w.verifyServer(); err != nil {
		return nil, nil, err
	}
	return http.NewResponseController(w.ResponseWriter).Hijack()
}

func (w *verifyingWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }
