package api

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strings"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/validation"
	"github.com/labstack/echo/v4"
	"go.opentelemetry.io/otel/trace"

	"freshet.test/freshet/internal/postgres"
	"freshet.test/freshet/service/problem"
)

func init() { huma.NewError = convertHumaError } // huma has no per-API way to choose the error type

// AsProblem converts err to the problem that the client receives. It logs the details that the problem omits.
func AsProblem(ctx context.Context, err error) *problem.Problem {
	if known, ok := errors.AsType[*problem.Problem](err); ok {
		slog.DebugContext(ctx, "request rejected", "type", known.Type, "detail", known.Detail)
		return known
	}
	if errors.Is(ctx.Err(), context.Canceled) {
		return problem.Timeout.New("the client has disconnected")
	}
	trace.SpanFromContext(ctx).RecordError(err)
	slog.ErrorContext(ctx, "request failed", "error", err)
	if postgres.IsOutage(err) {
		return problem.Unavailable.New("the database did not respond; repeat the request, with its Idempotency-Key if it is a command")
	}
	return problem.Internal.New("the service's log has the cause")
}

// convertHumaError converts the errors that huma produces before it calls a handler.
func convertHumaError(status int, message string, causes ...error) huma.StatusError {
	for _, cause := range causes {
		if known, ok := errors.AsType[*problem.Problem](cause); ok {
			return known
		}
		if detail, ok := errors.AsType[*huma.ErrorDetail](cause); ok {
			return convertErrorDetail(status, detail)
		}
	}
	switch status {
	case http.StatusRequestEntityTooLarge:
		return problem.TooLarge.At("body", "is too large: %s", message)
	case http.StatusRequestTimeout:
		return problem.Timeout.At("body", "did not arrive in time")
	default: // a missing or truncated body
		return problem.Malformed.At("body", "cannot be read: %s", message)
	}
}

func convertErrorDetail(status int, detail *huma.ErrorDetail) *problem.Problem {
	_, field, _ := strings.Cut(detail.Location, ".")
	field = fmt.Sprintf("%.200s", cmp.Or(field, detail.Location)) // the client controls an unknown field's name
	switch {
	case status == http.StatusUnsupportedMediaType:
		return problem.Malformed.At("Content-Type", "must be application/json")
	case status == http.StatusBadRequest && detail.Location == "body": // huma has kept only the text of Decode's problem
		return problem.Malformed.New("%s", detail.Message)
	case strings.HasPrefix(detail.Message, "unknown query parameter"):
		return problem.Unknown.At(field, "is not a parameter of this query")
	case detail.Message == validation.MsgUnexpectedProperty:
		return problem.Unknown.At(field, "is not a known field")
	default:
		return problem.Invalid.At(field, "is not valid: %s", detail.Message)
	}
}

func handleEchoError(err error, c echo.Context) {
	request := c.Request()
	switch {
	case errors.Is(err, echo.ErrNotFound):
		err = problem.NoRoute.New("/openapi.json lists the paths")
	case errors.Is(err, echo.ErrMethodNotAllowed):
		err = problem.WrongMethod.New("this path takes %s", c.Response().Header().Get("Allow"))
	}
	if response := AsProblem(request.Context(), err); !c.Response().Committed {
		response.ServeHTTP(c.Response(), request)
	}
}

func formatPanicError(_ echo.Context, panicked error, stack []byte) error {
	return fmt.Errorf("panic: %w\n%s", panicked, stack)
}
