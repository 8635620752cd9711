package account

import (
	"cmp"
	"container/list"
	"context"
	"net"
	"slices"
	"sync/atomic"
	"time"

	"github.com/rlnode/rlnode/internal/stream/socket"
)

// Listener charges the connections of one face to an account.
type Listener struct {
	net.Listener
	Account *Account
	Slots   *Semaphore // bounds the connections that are no strangers
	Price   int        // the bytes that a connection occupies
	// Open reports whether callers need no credential, so that none is a stranger while there is room.
	Open func() bool
}

// Accept returns a *Conn. While the strangers' room is full of newcomers it
// waits, which leaves further ones in the kernel's queue.
func (l *Listener) Accept() (net.Conn, error) {
	raw, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	c := l.Account.newConn(raw, l.Slots, l.Price)
	if l.Open() && c.Recognise() == nil {
		return c, nil
	}
	for !l.Account.seat(c) {
		time.Sleep(leastGrace / 10)
	}
	return c, nil
}

// Conn is a connection that is charged to an account until it is closed.
type Conn struct {
	*socket.Conn
	account *Account
	slots   *Semaphore
	price   int

	// Life ends when the connection is no longer charged. Whatever waits on its behalf must then end too.
	Life context.Context
	end  context.CancelFunc

	read    atomic.Bool // Its goroutine has begun to read it.
	known   atomic.Bool
	lasting atomic.Int64              // the bytes of Waiters and Connections that its holds have
	bodies  atomic.Int64              // and those of Bodies
	refused atomic.Pointer[time.Time] // when Refused was last called
	gone    atomic.Bool               // It is set under the account's lock.

	// The account's lock guards these.
	place   *list.Element // in the lobby, while it is a stranger
	arrived time.Time
	extra   int // the bytes that it holds as a stranger
	// turnedAway says that it has shown a credential and found no room, so it is no probe.
	turnedAway bool
}

func (a *Account) newConn(raw net.Conn, slots *Semaphore, price int) *Conn {
	c := &Conn{Conn: socket.Wrap(raw), account: a, slots: slots, price: price}
	c.Life, c.end = context.WithCancel(context.Background())
	return c
}

func (c *Conn) Read(b []byte) (int, error) {
	if !c.read.Load() {
		c.read.Store(true)
	}
	return c.Conn.Read(b)
}

// Known reports whether c is no stranger.
func (c *Conn) Known() bool { return c.known.Load() }

// Bodies returns the bytes of large requests and unread answers that c holds.
func (c *Conn) Bodies() int64 { return c.bodies.Load() }

// Recognise notes that c has shown a credential. If there is no room for another
// such connection, c stays a stranger, and the error should refuse its call.
func (c *Conn) Recognise() error {
	if c.Known() {
		return nil
	}
	a := c.account
	a.mu.Lock()
	defer a.mu.Unlock()
	switch {
	case c.gone.Load():
		return errDropped
	case c.Known():
		return nil
	}
	c.turnedAway = true // unless it is promoted below
	if err := c.slots.Acquire(1); err != nil {
		return err
	}
	err := a.descriptors.Acquire(1)
	if err == nil {
		if err = a.take(Connections, c.price); err != nil {
			a.descriptors.Release(1)
		}
	}
	if err != nil {
		c.slots.Release(1)
		return err
	}
	a.lobby.promote(c)
	a.known[c] = struct{}{}
	c.known.Store(true)
	return nil
}

// Refused notes that a call was refused for overload, and reports whether
// another was in the second before.
func (c *Conn) Refused() (again bool) {
	now := time.Now()
	last := c.refused.Swap(&now)
	return last != nil && now.Sub(*last) < time.Second
}

// Close may be called more than once. Holds are left to their owners to release.
func (c *Conn) Close() error {
	c.account.mu.Lock()
	c.account.forget(c)
	c.account.mu.Unlock()
	return c.Conn.Close()
}

// forget gives back what c itself takes. The caller holds a.mu.
func (a *Account) forget(c *Conn) {
	if !c.gone.Load() && c.Known() {
		delete(a.known, c)
		c.slots.Release(1)
		a.descriptors.Release(1)
		a.force(Connections, -c.price)
	}
	a.lobby.remove(c)
	c.gone.Store(true)
	c.end()
}

// drop ends c. The caller holds a.mu.
func (a *Account) drop(c *Conn) {
	a.forget(c)
	go c.Conn.Close() // Closing waits for c's reader to run, which under load is slow.
}

// reclaim drops the connections that are heaviest in Bodies, or else in Connections and
// Waiters, until they have given up the excess over what they all hold.
func (a *Account) reclaim(class Class, excess func(held int64) int64) {
	type weighed struct {
		conn  *Conn
		bytes int64
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	var all []weighed
	var held int64
	for c := range a.known {
		bytes := c.bodies.Load()
		if class != Bodies {
			bytes = int64(c.price) + c.lasting.Load()
		}
		if held += bytes; bytes > 0 {
			all = append(all, weighed{c, bytes})
		}
	}
	slices.SortFunc(all, func(x, y weighed) int { return cmp.Compare(y.bytes, x.bytes) })
	for i, over := 0, excess(held); i < len(all) && over > 0; i++ {
		over -= all[i].bytes
		a.shares[class].refusals.Add(1)
		a.drop(all[i].conn)
	}
}
