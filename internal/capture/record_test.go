package capture_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"freshet.test/freshet/internal/capture"
	"freshet.test/freshet/internal/txid"
)

const recordPrefix = `754 00000000000f4240 9 {"sourceId":"a4","schema":"public","table":"a b","columns":["id","note"]}` + "\n"

func TestParseRecordSplitsImages(t *testing.T) {
	record, err := capture.ParseRecord([]byte(recordPrefix + "-(1,\"a)+(\"\"\n\\\\\")+(1,)"))
	require.NoError(t, err)
	require.Equal(t, txid.ID{Number: 754, StartMicros: time.Date(2000, 1, 1, 0, 0, 1, 0, time.UTC).UnixMicro()}, record.Transaction)
	require.Equal(t, &capture.Header{SourceID: "a4", Schema: "public", Table: "a b", Columns: []string{"id", "note"}}, record.Header)
	images := map[bool]string{}
	for isNew, image := range capture.SplitImages(record.Images) {
		images[isNew] += string(image)
	}
	require.Equal(t, map[bool]string{false: "(1,\"a)+(\"\"\n\\\\\")", true: "(1,)"}, images)
}

func TestParseRecordRejectsMalformedValues(t *testing.T) {
	for _, value := range []string{
		"", "garbage", "x 0 1 {}\n!", "1 0 1 {\n!", recordPrefix + "(1,a)", recordPrefix + `+(1,"a)`, recordPrefix + "+(1,a)x", recordPrefix + "+(1,\xff)",
		recordPrefix + "~1 x 2 +(1,",
	} {
		_, err := capture.ParseRecord([]byte(value))
		require.Error(t, err, "%q", value)
	}
}
