package sqlview

import (
	"context"
	"fmt"
	"unicode/utf8"

	"freshet.test/freshet/internal/capture"
	"freshet.test/freshet/internal/sqlprogram"
	"freshet.test/freshet/projector/internal/model"
)

// maxBufferedBytes bounds the images that are sent in one statement, unless one alone is larger.
const maxBufferedBytes = 2 << 20

// maxPreallocatedBytes bounds what the fragment count of an invalid record can allocate.
const maxPreallocatedBytes = 256 << 20

// imageBuffer is a [model.RecordSink] that joins fragments, and passes on images in chunks.
type imageBuffer struct {
	projection *Projection
	send       func(context.Context, []sqlprogram.Images) error

	groups    []sqlprogram.Images
	indexes   map[*capture.Header]int // into groups
	byteCount int
	// fragments is the text of the fragmentCount fragments that have been added of a body.
	fragments     []byte
	fragmentCount int
}

func (b *imageBuffer) AddRecord(ctx context.Context, r capture.Record) error {
	if r.FragmentIndex != b.fragmentCount || r.FragmentCount == 0 && b.fragmentCount > 0 {
		return fmt.Errorf("%w: record %d of transaction %d is not fragment %d of a row", model.ErrRowMismatch, r.ID, r.Transaction.Number, b.fragmentCount)
	}
	if r.FragmentCount > 0 {
		if r.FragmentIndex == 0 { // growth by append would leave several times the body as garbage
			b.fragments = make([]byte, 0, min(min(r.FragmentCount, maxPreallocatedBytes)*(len(r.Images)+utf8.UTFMax), maxPreallocatedBytes))
		}
		if b.fragments, b.fragmentCount = append(b.fragments, r.Images...), b.fragmentCount+1; b.fragmentCount < r.FragmentCount {
			return nil
		}
		r.Images, b.fragments, b.fragmentCount = b.fragments, nil, 0
	}
	if b.findGroup(r.Header) == nil {
		return nil
	}
	// The driver copies what it sends several times, so the old and the new image of a large row are sent separately.
	for isNew, image := range capture.SplitImages(r.Images) {
		if group := b.findGroup(r.Header); isNew {
			group.New = append(group.New, string(image))
		} else {
			group.Old = append(group.Old, string(image))
		}
		if b.byteCount += len(image); b.byteCount >= maxBufferedBytes {
			if err := b.send(ctx, b.takeImages()); err != nil {
				return err
			}
		}
	}
	return nil
}

// findGroup returns nil for a table that the projection does not read.
func (b *imageBuffer) findGroup(header *capture.Header) *sqlprogram.Images {
	i, isKnown := b.indexes[header]
	if !isKnown {
		source := b.projection.FindSource(header)
		if source < 0 {
			return nil
		}
		if b.indexes == nil {
			b.indexes = map[*capture.Header]int{}
		}
		i, b.groups = len(b.groups), append(b.groups, sqlprogram.Images{Source: source, Columns: header.Columns})
		b.indexes[header] = i
	}
	return &b.groups[i]
}

func (b *imageBuffer) takeImages() []sqlprogram.Images {
	groups := b.groups
	b.groups, b.indexes, b.byteCount = nil, nil, 0
	return groups
}
