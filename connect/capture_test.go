package connect_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"freshet.test/freshet/connect"
)

func TestAddCaptureKeepsUserLists(t *testing.T) {
	for _, lists := range []connect.Config{
		{"transforms": "outbox,mine", "predicates": "isMine", "table.include.list": "public.outbox,public.mine"},
		{"transforms": "", "predicates": "", "table.include.list": ""},
	} {
		config, err := lists.AddCapture("shop")
		require.NoError(t, err)
		require.True(t, config.HasCapture())
		require.False(t, lists.HasCapture())
		require.Equal(t, lists["table.include.list"] == "", config["table.include.list"] == "")
		require.Subset(t, config.TrimCaptureLists(), lists)
	}
}

func TestAddCaptureRejectsConflictingSettings(t *testing.T) {
	for name, value := range map[string]string{"provide.transaction.metadata": "", "topic.delimiter": "_", "transforms.freshetTopic.regex": "x"} {
		_, err := connect.Config{name: value}.AddCapture("")
		require.ErrorContains(t, err, "--unset "+name)
	}
}
