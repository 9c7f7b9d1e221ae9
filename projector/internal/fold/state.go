package fold

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"freshet.test/freshet/projector/internal/fold/table"
)

// foldState is an aggregate's folded state.
type foldState struct {
	// value points to a [Source.StateType].
	value any
	// exists is false before the first event and after a deletion. The state then contributes nothing, and is stored as NULL.
	exists bool
}

// updateExistence follows a fold by a handler of the given kind.
func (s *foldState) updateExistence(kind HandlerKind) {
	if kind != IgnoreHandler {
		s.exists = kind == ReplaceHandler || !reflect.ValueOf(s.value).Elem().IsZero()
	}
}

// A nil slice must come back nil, or the fold would depend on where a batch ended. Looking for repeated names costs time.
var stateFormat = json.JoinOptions(json.FormatNilSliceAsNull(true), json.FormatNilMapAsNull(true), jsontext.AllowDuplicateNames(true))

func (s *Source) decodeState(stored []byte) (state *foldState, err error) {
	state = &foldState{value: reflect.New(s.StateType).Interface(), exists: stored != nil}
	if state.exists {
		err = json.Unmarshal(stored, state.value, stateFormat)
	}
	return state, err
}

func encodeState(state *foldState) ([]byte, error) {
	if !state.exists {
		return nil, nil
	}
	return json.Marshal(state.value, stateFormat)
}

// isSumsOnly reports whether the state need not hold a key, and so may be all zeros for an aggregate that exists.
func (s *Source) isSumsOnly() bool {
	return !slices.ContainsFunc(s.Contributors, func(c Contributor) bool { return c.Kind == table.Rows })
}

// checkZeroState rejects a state for which zero is an ordinary value that counts in a sum, if a function computes it:
// that function's zero result would also mean a deletion.
func (s *Source) checkZeroState() error {
	if !s.hasHandler(FunctionHandler) || !s.isSumsOnly() || !hasOnlyQuantities(s.StateType) || !s.isZeroStateSummed() {
		return nil
	}
	return fmt.Errorf("a handler that leaves all fields of %s zero deletes the aggregate, and so takes it out of its sums; "+
		"add an ID field, and set it in the handlers and the Snapshot", s.StateType)
}

// hasOnlyQuantities reports whether t consists of booleans and numbers, none of them named as an id.
func hasOnlyQuantities(t reflect.Type) bool {
	if t.Kind() != reflect.Struct {
		return reflect.Bool <= t.Kind() && t.Kind() <= reflect.Float64
	}
	for field := range t.Fields() {
		if strings.HasSuffix(field.Name, "ID") || strings.HasSuffix(field.Name, "Id") || !hasOnlyQuantities(field.Type) {
			return false
		}
	}
	return true
}

// isZeroStateSummed reports whether the functions in Tables return a row other than zero for the zero state.
func (s *Source) isZeroStateSummed() (isSummed bool) {
	for _, c := range s.Contributors {
		_ = callWithRecover(func() error { // a function that panics does not expect the zero state
			for _, row := range c.Rows(reflect.New(s.StateType).Interface()).Seq2() {
				isSummed = isSummed || !row.IsZero()
			}
			return nil
		})
	}
	return isSummed
}

// RoundTripState returns state as the next batch would decode it.
func (s *Source) RoundTripState(state any) (any, error) {
	folded := &foldState{value: state}
	folded.updateExistence(FunctionHandler)
	stored, err := encodeState(folded)
	if err != nil {
		return nil, err
	}
	decoded, err := s.decodeState(stored)
	return decoded.value, err
}
