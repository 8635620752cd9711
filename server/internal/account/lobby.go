package account

import (
	"container/list"
	"time"
)

const (
	leastLobbyBytes = 12 << 20
	// Strangers may hold this much beyond their connections: all of them, and each.
	// One's share fits the largest head that is allowed.
	extraBytes, extraBytesEach = 6 << 20, 3 << 19
	// Just after that room has run out, each has only this, which fits a head of 16 KiB. Otherwise each of
	// a flood would be read whole, to be dropped for the next, while a probe waited in the kernel's queue.
	crowdedBytesEach = extraBytesEach / 8

	// A stranger is not dropped for a newer one until it has had a grace to show
	// its credential. That is long while most do, as when a fleet reconnects, and
	// short under a flood, so that a probe soon gets through the kernel's queue.
	leastGrace, mostGrace = 25 * time.Millisecond, 400 * time.Millisecond
	graceStep             = 2 * time.Millisecond
	// A room with fewer places than this, for want of descriptors, has shorter graces to make up for it.
	fullRoom = 512
)

var errDropped = Overloaded("the connection was dropped to make room")

// lobby is the strangers' room. The account's lock guards it.
type lobby struct {
	ports          map[*Semaphore]*list.List // of *Conn, oldest first, by their slots
	count, most    int
	grace          time.Duration
	places, extras *Semaphore
	crowded        time.Time // when extras last ran out
}

func (l *lobby) init(most int) {
	l.most, l.grace, l.ports = max(most, 1), mostGrace, map[*Semaphore]*list.List{}
	l.places = newSemaphore("anonymous_connection_memory", "no room for connections with no credential")
	l.extras = NewSemaphore("anonymous_memory", extraBytes, "bytes for callers with no credential")
}

// seat gives c a place, if need be the oldest stranger's. It reports false if that is too soon.
// A port that has no stranger always has a place for one, so its probes never wait for another port's flood.
func (a *Account) seat(c *Conn) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	l := &a.lobby
	if l.ports[c.slots] == nil {
		l.ports[c.slots] = list.New()
	}
	port := l.ports[c.slots]
	for port.Len() > 0 && (l.count >= l.most || l.places.used.Load()+int64(c.price) > l.places.max.Load()) {
		oldest := l.busiest().Front().Value.(*Conn)
		age := min(time.Since(oldest.arrived), 2*mostGrace) * fullRoom / time.Duration(min(l.most, fullRoom))
		switch {
		case !oldest.read.Load() && time.Since(oldest.arrived) < 2*mostGrace: // It is the node that is slow.
			return false
		case oldest.turnedAway && age >= leastGrace:
		case age < l.grace:
			return false
		case age < 2*mostGrace:
			l.grace = max(l.grace-graceStep, leastGrace)
		}
		l.places.refusals.Add(1)
		a.drop(oldest)
	}
	l.places.Force(c.price)
	l.count++
	c.place, c.arrived = port.PushBack(c), time.Now()
	return true
}

// busiest returns the strangers of the port that has most, so that a flood on one costs the other's probes nothing.
func (l *lobby) busiest() (most *list.List) {
	for _, port := range l.ports {
		if most == nil || port.Len() > most.Len() {
			most = port
		}
	}
	return most
}

// promote is remove for a stranger that has shown a credential.
func (l *lobby) promote(c *Conn) {
	l.grace = min(l.grace+graceStep, mostGrace)
	l.remove(c)
}

// remove writes off all that c holds as a stranger.
func (l *lobby) remove(c *Conn) {
	if c.place != nil {
		l.ports[c.slots].Remove(c.place)
		l.count--
		l.places.Release(c.price)
		l.extras.Release(c.extra)
		c.place, c.extra = nil, 0
	}
}

// takeExtra charges a stranger. To make room it drops those that hold more than c would.
func (c *Conn) takeExtra(bytes int) error {
	a, l := c.account, &c.account.lobby
	a.mu.Lock()
	defer a.mu.Unlock()
	switch {
	case c.gone.Load():
		return errDropped
	case c.place == nil: // It has just been recognised.
		return nil
	case c.extra+bytes > extraBytesEach, c.extra+bytes > crowdedBytesEach && time.Since(l.crowded) < leastGrace:
		l.extras.refusals.Add(1)
		return l.extras.full
	}
	for {
		err := l.extras.Acquire(bytes)
		if err == nil {
			c.extra += bytes
			return nil
		}
		l.crowded = time.Now()
		heaviest := c
		for _, port := range l.ports {
			for e := port.Front(); e != nil; e = e.Next() {
				if other := e.Value.(*Conn); other.extra > heaviest.extra {
					heaviest = other
				}
			}
		}
		// Among equals the newcomer wins, or many that each hold one health watch would keep a probe out.
		if heaviest == c || c.extra > 0 && heaviest.extra < c.extra+bytes {
			return err
		}
		a.drop(heaviest)
	}
}

func (c *Conn) forceExtra(bytes int) {
	c.account.mu.Lock()
	defer c.account.mu.Unlock()
	if c.place != nil {
		c.extra += bytes
		c.account.lobby.extras.Force(bytes)
	}
}
