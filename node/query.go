package node

import (
	"bytes"
	"context"
	"encoding/gob"
	"sync"
	"time"

	"github.com/rlnode/rlnode/internal/link"
	"github.com/rlnode/rlnode/internal/roster"
	"github.com/rlnode/rlnode/internal/stats"
)

// queryPatience is how long a member may take to answer before it is left out.
const queryPatience = time.Second

// query is a question to every member. One that asks for nothing still shows
// that the member has read what was sent before it.
type query struct {
	ID     uint64
	Top    string // a limit's name
	Totals bool
}

type reply struct {
	ID     uint64
	Top    []stats.KeyCount
	Totals []stats.Totals
}

// queries is the questions that await replies.
type queries struct {
	mu      sync.Mutex
	count   uint64
	waiting map[uint64]chan reply
}

func (q *queries) open(room int) (id uint64, replies chan reply) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.waiting == nil {
		q.waiting = map[uint64]chan reply{}
	}
	q.count++
	q.waiting[q.count] = make(chan reply, room)
	return q.count, q.waiting[q.count]
}

func (q *queries) close(id uint64) {
	q.mu.Lock()
	defer q.mu.Unlock()
	delete(q.waiting, id)
}

func (q *queries) deliver(r reply) {
	q.mu.Lock()
	defer q.mu.Unlock()
	select {
	case q.waiting[r.ID] <- r:
	default:
	}
}

// encode uses gob, which keeps keys that are not UTF-8 intact, and tolerates
// fields that another version lacks.
func encode(v any) []byte {
	var b bytes.Buffer
	if err := gob.NewEncoder(&b).Encode(v); err != nil {
		panic(err) // query and reply are always encodable
	}
	return b.Bytes()
}

// askMembers returns this node's reply to q, and those of the members in reach.
func (n *Node) askMembers(ctx context.Context, q query) ([]reply, error) {
	members := n.machine.View().Members
	var replies chan reply
	q.ID, replies = n.queries.open(len(members))
	defer n.queries.close(q.ID)
	all, expected, body := []reply{n.answer(q)}, 1, encode(q)
	for _, e := range members {
		if p := n.machine.Links.Find(e.ID); e.ID != n.self.ID && p.Route() != nil {
			p.Send(link.Query, body)
			expected++
		}
	}
	timeout := time.NewTimer(queryPatience)
	defer timeout.Stop()
	for len(all) < expected {
		select {
		case r := <-replies:
			all = append(all, r)
		case <-timeout.C:
			return all, nil
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	return all, nil
}

func (n *Node) answer(q query) reply {
	r := reply{ID: q.ID}
	n.machine.Asker.Report()
	if q.Top != "" {
		r.Top = n.calls.Stats.Top(q.Top)
	}
	if q.Totals {
		r.Totals = n.calls.Stats.Totals()
	}
	return r
}

func (n *Node) receiveMessage(from roster.ID, kind link.Control, body []byte) {
	if kind == link.Report {
		_ = n.calls.Stats.Import(from, body, n.clock.Now()) // a malformed report spoils only its own counts
		return
	}
	var q query
	var r reply
	switch in := gob.NewDecoder(bytes.NewReader(body)); {
	case kind == link.Query && in.Decode(&q) == nil:
		n.machine.Links.Find(from).Send(link.Reply, encode(n.answer(q)))
	case kind == link.Reply && in.Decode(&r) == nil:
		n.queries.deliver(r)
	}
}
