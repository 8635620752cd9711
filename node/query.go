package node

import (
	"context"
	"sync"
	"time"

	"github.com/rlnode/rlnode/internal/core/codec"
	"github.com/rlnode/rlnode/internal/core/protocol"
	"github.com/rlnode/rlnode/internal/core/roster"
	"github.com/rlnode/rlnode/internal/limiter/admin"
	"github.com/rlnode/rlnode/internal/limiter/stats"
)

// This file has the questions that a node asks of other members, and answers for them and for Go clients.

const (
	// queryTimeout is how long a member may take to answer before it is left out.
	queryTimeout = time.Second
	// maxErrands bounds the scans, and apart from them the calls of clients, that a node
	// carries out at once. Past it a scan is asked for again, and a call is unavailable.
	maxErrands = 64
)

// The kinds of question between members. One follows the question's number.
const (
	countsQuestion byte = iota
	scanQuestion
)

// query asks a member for its counts. One that asks for nothing still shows
// that the member has read what was sent before it.
type query struct {
	Top    string // a limit's name
	Totals bool
}

type reply struct {
	Top    []stats.KeyCount
	Totals []stats.Totals
}

// queries is the questions that await replies, and those that are being answered.
type queries struct {
	admin.Pending
	scans, clients errands
}

// close waits for the answers under way, and starts no more.
func (q *queries) close() {
	q.scans.close()
	q.clients.close()
}

// errands runs the work that would hold up a stream, and with it other callers' checks.
type errands struct {
	mu      sync.Mutex
	count   int
	closed  bool
	running sync.WaitGroup
}

// start reports false if there is no room for do.
func (e *errands) start(do func()) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.closed || e.count == maxErrands {
		return false
	}
	e.count++
	e.running.Go(func() {
		do()
		e.mu.Lock()
		defer e.mu.Unlock()
		e.count--
	})
	return true
}

func (e *errands) close() {
	e.mu.Lock()
	e.closed = true
	e.mu.Unlock()
	e.running.Wait()
}

// ask sends a question to those of the members that are in reach, calls meanwhile,
// and returns the replies that come in time.
func (n *Node) ask(ctx context.Context, members []roster.ID, question []byte, meanwhile func()) (all [][]byte, _ error) {
	id, replies := n.queries.Open(len(members))
	defer n.queries.Close(id)
	expected, body := 0, append(codec.Uint(nil, id), question...)
	for _, member := range members {
		if p := n.machine.Links.Find(member); member != n.self.ID && p.Route() != nil {
			p.Send(protocol.Query, body)
			expected++
		}
	}
	meanwhile()
	timeout := time.NewTimer(queryTimeout + leaseWaits*n.machine.Links.RoundTrip())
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

// askMembers returns this node's reply to q, and those of the members in reach.
func (n *Node) askMembers(ctx context.Context, q query) (all []reply, _ error) {
	var members []roster.ID
	if v := n.machine.View(); v != nil {
		members = convert(v.Members, func(e roster.Member) roster.ID { return e.ID })
	}
	question := codec.Flags(codec.Bytes([]byte{countsQuestion}, q.Top), q.Totals)
	bodies, err := n.ask(ctx, members, question, func() { all = append(all, n.answer(q)) })
	if err != nil {
		return nil, err
	}
	for _, body := range bodies {
		in := codec.NewReader(body)
		if r := (reply{Top: stats.ReadKeys(&in), Totals: admin.ReadTotals(&in)}); in.Err() == nil {
			all = append(all, r)
		}
	}
	return all, nil
}

func (n *Node) answer(q query) (r reply) {
	n.machine.Forwarder.Report()
	if q.Top != "" {
		r.Top = n.calls.Stats.Top(q.Top)
	}
	if q.Totals {
		r.Totals = n.calls.Stats.Totals()
	}
	return r
}

func (n *Node) receiveMessage(from protocol.Origin, kind protocol.Control, body []byte) {
	switch {
	case kind == protocol.Report && from.Caller != nil:
		_ = n.calls.Stats.Import(from.ID, from.Caller.Limits, body, n.clock.Now()) // A malformed report spoils only its own counts.
	case kind == protocol.Reply:
		n.queries.Deliver(body)
	case protocol.IsClient(from.ID):
		n.answerClient(from, body)
	case kind == protocol.Query:
		n.answerMember(n.machine.Links.Find(from.ID), body)
	}
}

func (n *Node) answerMember(asker *protocol.Peer, body []byte) {
	in := codec.NewReader(body)
	head := codec.Uint(nil, in.Uint())
	if in.Byte() == scanQuestion {
		s := readScan(&in)
		if in.Err() == nil && !n.queries.scans.start(func() { asker.Send(protocol.Reply, n.scan(n.stopping, &s).append(head)) }) {
			asker.Send(protocol.Reply, scanned{fault: protocol.Again}.append(head))
		}
		return
	}
	q := query{Top: in.Text()}
	if in.Flags(&q.Totals); in.Err() == nil {
		r := n.answer(q)
		asker.Send(protocol.Reply, admin.AppendTotals(stats.AppendKeys(head, r.Top), r.Totals))
	}
}
