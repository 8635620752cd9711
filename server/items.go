package server

import (
	"bytes"
	"cmp"
	"sync"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/rlnode/rlnode/bucket"
)

// This file counts the items of a request before they are built. Two bytes of
// protobuf, or three of JSON, can stand for a structure of hundreds.

const (
	// maxItems is over the objects and fields of a full batch with a rule in each check.
	maxItems = 32 << 10
	// maxDepth is over the nesting of any request. A decoder's stack grows with it.
	maxDepth = 32
	// uncountedBytes are too few to hold many items.
	uncountedBytes = 128
	// fieldsPerItem is how many fields of JSON weigh as much as an object.
	fieldsPerItem = 8
)

var (
	errTooManyItems = bucket.Invalid("body", "has too many items; a batch may have at most %d checks", bucket.MaxBatch)
	errTooDeep      = bucket.Invalid("body", "is nested over %d levels deep", maxDepth)
)

// jsonItems counts the objects and fields of what may not be valid JSON.
func jsonItems(body []byte) (int, error) {
	if len(body) <= uncountedBytes {
		return 1, nil
	}
	fields, depth := 0, 0
	for i := 0; i < len(body); i++ {
		switch body[i] {
		case '"':
			i += 1 + closingQuote(body[i+1:])
		case ',':
			fields++
		case '{', '[':
			fields += fieldsPerItem
			if depth++; depth > maxDepth {
				_, malformed := parseJSON(body) // It builds nothing, and its complaint is the more useful.
				return 0, cmp.Or(malformed, errTooDeep)
			}
		case '}', ']':
			depth--
		}
		if fields > maxItems*fieldsPerItem {
			return 0, errTooManyItems
		}
	}
	return fields / fieldsPerItem, nil
}

// closingQuote returns the index of the quote that ends a string, or len(s).
func closingQuote(s []byte) int {
	for from := 0; ; from++ {
		i := bytes.IndexByte(s[from:], '"')
		if i < 0 {
			return len(s)
		}
		from += i
		slashes := 0
		for slashes < from && s[from-1-slashes] == '\\' {
			slashes++
		}
		if slashes%2 == 0 {
			return from
		}
	}
}

// shape says which fields of a protobuf message are messages, by their numbers.
// Asking a descriptor that for each field would cost half as much as decoding.
type shape struct{ fields []*shape }

func newShape(of protoreflect.MessageDescriptor, made map[protoreflect.MessageDescriptor]*shape) *shape {
	if made[of] != nil {
		return made[of]
	}
	s := new(shape)
	made[of] = s
	for i := range of.Fields().Len() {
		if field := of.Fields().Get(i); field.Message() != nil {
			s.fields = append(s.fields, make([]*shape, max(int(field.Number())+1-len(s.fields), 0))...)
			s.fields[field.Number()] = newShape(field.Message(), made)
		}
	}
	return s
}

// shapes remembers the *shape of each descriptor.
type shapes struct{ known sync.Map }

// items counts the messages within one. It leaves what is malformed for the decoder to report.
func (ss *shapes) items(message []byte, of protoreflect.MessageDescriptor) (int, error) {
	items := 1
	if len(message) <= uncountedBytes {
		return items, nil
	}
	s, ok := ss.known.Load(of)
	if !ok {
		s = newShape(of, map[protoreflect.MessageDescriptor]*shape{})
		ss.known.Store(of, s)
	}
	err := s.(*shape).count(message, 0, &items)
	return items, err
}

func (s *shape) count(b []byte, depth int, items *int) error {
	if depth > maxDepth {
		return errTooDeep
	}
	for len(b) > 0 {
		number, kind, value, size := nextField(b)
		if kind == protowire.StartGroupType {
			return bucket.Invalid("body", "has a group, which proto3 does not")
		} else if size < 0 {
			return nil
		}
		if b = b[size:]; kind != protowire.BytesType || int(number) >= len(s.fields) || s.fields[number] == nil {
			continue
		}
		if *items++; *items > maxItems {
			return errTooManyItems
		}
		if err := s.fields[number].count(value, depth+1, items); err != nil {
			return err
		}
	}
	return nil
}

// nextField returns a negative size for a group or what is malformed, and a value only for bytes.
func nextField(b []byte) (number protowire.Number, kind protowire.Type, value []byte, size int) {
	if len(b) > 1 && b[0]|b[1] < 0x80 && protowire.Type(b[0]&7) == protowire.BytesType && 2+int(b[1]) <= len(b) { // as most are
		return protowire.Number(b[0] >> 3), protowire.BytesType, b[2 : 2+int(b[1])], 2 + int(b[1])
	}
	number, kind, tag := protowire.ConsumeTag(b)
	switch {
	case tag < 0, kind == protowire.StartGroupType:
		return 0, kind, nil, -1
	case kind == protowire.BytesType:
		value, size = protowire.ConsumeBytes(b[tag:])
	default:
		size = protowire.ConsumeFieldValue(number, kind, b[tag:])
	}
	if size < 0 {
		return 0, kind, nil, size
	}
	return number, kind, value, tag + size
}
