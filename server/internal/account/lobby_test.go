package account

import (
	"net"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

// stranger returns a new connection to the port that has those slots, once it has a seat, and how long that took.
func stranger(a *Account, slots *Semaphore) (*Conn, time.Duration) {
	near, _ := net.Pipe()
	c, start := a.newConn(near, slots, 1), time.Now()
	c.read.Store(true)
	for !a.seat(c) {
		time.Sleep(time.Millisecond)
	}
	return c, time.Since(start)
}

func newRoom(places int) *Account {
	a := New(8*places, 0)
	a.SetLimit(1 << 30)
	return a
}

func TestAFloodOfOnePortDropsNoProbeOfTheOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, quiet, flooded := newRoom(8), NewSemaphore("quiet", 1, ""), NewSemaphore("flooded", 1, "")
		probe, _ := stranger(a, quiet)
		first, _ := stranger(a, flooded)
		for range 100 {
			stranger(a, flooded)
		}
		if probe.gone.Load() || !first.gone.Load() || a.lobby.count != 8 {
			t.Errorf("dropped the probe: %v, and the flood's first: %v; %d are seated", probe.gone.Load(), first.gone.Load(), a.lobby.count)
		}
	})
}

func TestAProbeDoesNotWaitForTheFloodOfAnotherPort(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, quiet, flooded := newRoom(8), NewSemaphore("quiet", 1, ""), NewSemaphore("flooded", 1, "")
		for range 8 {
			stranger(a, flooded)
		}
		if _, waited := stranger(a, quiet); waited != 0 {
			t.Errorf("the probe waited %v", waited)
		}
		if _, waited := stranger(a, quiet); waited == 0 || a.lobby.count != 8 {
			t.Errorf("the next waited %v, and %d are seated", waited, a.lobby.count)
		}
	})
}

func TestLargeHeadsAreCutShortOnlyJustAfterTheirRoomRanOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, slots := newRoom(64), NewSemaphore("port", 1, "")
		takes := func(steps ...int) bool {
			c, _ := stranger(a, slots)
			return !slices.ContainsFunc(steps, func(bytes int) bool { return c.takeExtra(bytes) != nil })
		}
		for range extraBytes / extraBytesEach {
			if !takes(extraBytesEach) {
				t.Fatal("refused while there was room")
			}
		}
		if !takes(crowdedBytesEach) || takes(crowdedBytesEach, 1) {
			t.Error("want a small head to displace a large one, and to grow no further")
		}
		if time.Sleep(leastGrace); !takes(crowdedBytesEach, crowdedBytesEach) {
			t.Error("still cut short once the crowd has gone")
		}
	})
}

func TestANewcomerWaitsForTheOldestToShowACredential(t *testing.T) {
	for _, c := range []struct {
		name               string
		places             int
		turnedAway, unread bool
		want               time.Duration
	}{
		{"a full-sized room", fullRoom, false, false, mostGrace},
		{"a room that is short of descriptors", fullRoom / 4, false, false, mostGrace / 4},
		{"one that has shown it in vain", fullRoom, true, false, leastGrace},
		{"one that the node has yet to read", fullRoom, false, true, 2 * mostGrace},
	} {
		synctest.Test(t, func(t *testing.T) {
			a, noSlots := newRoom(c.places), NewSemaphore("none", 0, "")
			oldest, _ := stranger(a, noSlots)
			if oldest.read.Store(!c.unread); c.turnedAway && oldest.Recognise() == nil {
				t.Fatal("recognised with no slot")
			}
			for range c.places - 1 {
				stranger(a, noSlots)
			}
			if _, waited := stranger(a, noSlots); waited != c.want || oldest.Life.Err() == nil {
				t.Errorf("%s: waited %v, want %v; dropped the oldest: %v", c.name, waited, c.want, oldest.gone.Load())
			}
		})
	}
}
