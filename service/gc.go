package service

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

const defaultGCHeadroom = 16 << 20

// setGCHeadroom makes the collector run after each allocation of that many bytes, regardless of the live heap's size,
// unless GOGC is set. No fixed percentage suits both a heap of a few megabytes, which would be collected hundreds of
// times a second, and thousands of waiting requests, whose memory would double.
func setGCHeadroom(bytes uint64) {
	if os.Getenv("GOGC") != "" {
		return
	}
	const minHeapBytes, minPercent = 4 << 20, 10
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/gc/scan/stack:bytes"}}
	metrics.Read(live)
	debug.SetGCPercent(int(max(minPercent, 100*bytes/max(minHeapBytes, live[0].Value.Uint64()+live[1].Value.Uint64()))))
	runtime.AddCleanup(new(*byte), setGCHeadroom, bytes) // runs after the next collection
}
