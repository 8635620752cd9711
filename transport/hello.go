package transport

import (
	"errors"
	"fmt"
	"io"
	"strconv"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/rlnode/rlnode/transport/internal/framepb"
)

// The dialer greets in its request's metadata. The other side greets in its
// headers if it accepts the stream, and in its trailers if it does not. These
// keys must stay the same in every version, so that a refusal can be explained.
const (
	keyID         = "rlnode-id"
	keyName       = "rlnode-name-bin"
	keyAddr       = "rlnode-addr-bin"
	keyCluster    = "rlnode-cluster-bin"
	keyVersion    = "rlnode-version"
	keyMinVersion = "rlnode-min-version"
	// keyTo is the boot ID that a peer means to reach. Without it, it only asks who is there.
	keyTo = "rlnode-to"
)

// greeting is a Hello and the protocol versions that its sender speaks.
type greeting struct {
	Hello
	oldest, newest uint64
}

func greet(self Hello) greeting { return greeting{self, MinVersion, Version} }

func (g greeting) pairs() []string {
	return []string{
		keyID, strconv.FormatUint(g.ID, 10),
		keyName, g.Name,
		keyAddr, g.Addr,
		keyCluster, g.Cluster,
		keyVersion, strconv.FormatUint(g.newest, 10),
		keyMinVersion, strconv.FormatUint(g.oldest, 10),
	}
}

func (g greeting) metadata() metadata.MD { return metadata.Pairs(g.pairs()...) }

func text(md metadata.MD, key string) string {
	if values := md[key]; len(values) == 1 {
		return values[0]
	}
	return ""
}

func readGreeting(md metadata.MD) (greeting, error) {
	id, badID := strconv.ParseUint(text(md, keyID), 10, 64)
	oldest, badOldest := strconv.ParseUint(text(md, keyMinVersion), 10, 32)
	newest, badNewest := strconv.ParseUint(text(md, keyVersion), 10, 32)
	if badID != nil || badOldest != nil || badNewest != nil {
		return greeting{}, status.Errorf(codes.InvalidArgument,
			"not an rlnode stream: the metadata needs numbers in %s, %s and %s", keyID, keyVersion, keyMinVersion)
	}
	return greeting{Hello{id, text(md, keyName), text(md, keyAddr), text(md, keyCluster)}, oldest, newest}, nil
}

// checkVersion refuses a process with which g shares no protocol version.
func (g greeting) checkVersion(remote greeting) error {
	if remote.newest >= g.oldest && g.newest >= remote.oldest {
		return nil
	}
	return status.Errorf(codes.FailedPrecondition,
		"%q speaks protocol versions %d to %d and %q speaks %d to %d: upgrade the older one",
		g.Name, g.oldest, g.newest, remote.Name, remote.oldest, remote.newest)
}

// awaitAnswer waits for the other side to accept or refuse a new stream. With a
// refusal it still returns who answered, if they said.
func (g greeting) awaitAnswer(s grpc.ClientStream) (greeting, error) {
	header, _ := s.Header() // a failure shows, with its cause, in RecvMsg
	if remote, err := readGreeting(header); err == nil {
		return remote, g.checkVersion(remote)
	}
	err := s.RecvMsg(new(framepb.Frame))
	if err == nil {
		return greeting{}, errors.New("the other side sent a frame without introducing itself")
	}
	if errors.Is(err, io.EOF) {
		err = fmt.Errorf("the stream was not accepted: %w", err)
	}
	remote, _ := readGreeting(s.Trailer())
	return remote, err
}
