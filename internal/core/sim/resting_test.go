package sim

import (
	"bytes"
	"encoding/binary"
	"slices"
	"testing"
	"time"

	"github.com/rlnode/rlnode/internal/core/protocol"
)

// forRestingClients tells of a client that has made no call for a while. wake makes it call steadily.
func forRestingClients(t *testing.T, tell func(w *world, client *process, wake func())) {
	for name, balanced := range map[string]bool{"direct": false, "behind a balancer": true} {
		t.Run(name, func(t *testing.T) {
			story(t, 3, 4, func(w *world) {
				client, l, keys := w.dial(balanced), &load{w: w}, w.budgetKeys(16)
				w.run(2*sec + w.between(0, sec))
				tell(w, client, func() {
					l.steadily(client.host, 4*ms, func(p *process) { p.ask(&call{keys: []*key{pick(w, keys)}}) })
				})
				w.conclude(l)
			})
		})
	}
}

func TestARestingClientPingsLess(t *testing.T) {
	forRestingClients(t, func(w *world, client *process, wake func()) {
		frames := func(during time.Duration) (sent int) {
			w.overhear = func(e *end, frame []byte) {
				if control, _ := partsOf(frame); len(control) > 0 && e.far.process == client {
					sent++
				}
			}
			w.run(during)
			w.overhear = nil
			return sent
		}
		resting := frames(8 * sec)
		wake()
		if busy := frames(8 * sec); resting < 8 || 3*resting > busy {
			w.fail("it pinged %d times at rest, and %d times with calls", resting, busy)
		}
	})
}

func TestARestingClientFollowsADeployToNewAddresses(t *testing.T) {
	forRestingClients(t, func(w *world, _ *process, wake func()) {
		for _, p := range w.running() {
			w.redeploy(p, w.move)
		}
		w.run(w.between(0, sec))
		wake()
		w.run(sec)
		w.checkAnswers(0, maxGracefulPause)
	})
}

func TestARestingClientWaitsNoLongerForACutToBeNoticed(t *testing.T) {
	forRestingClients(t, func(w *world, client *process, wake func()) {
		heal := w.sever(client, client.openEnds()[0].far.process, true)
		w.run(w.between(0, sec))
		at := w.now
		wake()
		w.run(maxOutage + sec)
		w.checkAnswers(at+maxOutage, maxGracefulPause)
		heal()
	})
}

func TestAJoinCostsARestingClientOnlyItsOwnPings(t *testing.T) {
	forRestingClients(t, func(w *world, client *process, wake func()) {
		joiner := binary.LittleEndian.AppendUint64(nil, w.start(w.addHost()).id)
		w.overhear = func(e *end, frame []byte) {
			var kinds []protocol.Control
			for kind := range kindsOf(frame) {
				kinds = append(kinds, protocol.Control(*kind))
			}
			if e.process == client && slices.Contains(kinds, protocol.View) && !slices.Contains(kinds, protocol.Pong) {
				w.fail("it was sent a roster that it had not asked for")
			}
			if e.far.process == client && bytes.Contains(frame, joiner) {
				w.fail("it pinged the joiner through a relay")
			}
		}
		w.until("the join", w.whole)
		w.run(w.between(0, 100*ms))
		w.overhear = nil
		wake()
		w.run(sec)
		w.checkAnswers(0, 50*ms) // Its first call fetches the roster and a route, and does not wait for a ping to be due.
	})
}

// restKnowingOnly returns a resting client that DNS will never tell of any node but p.
func (w *world) restKnowingOnly(p *process) *process {
	client := w.dial(false)
	w.run(2*sec + w.between(0, sec))
	w.dns.stale = []*host{p.host}
	return client
}

func TestARestingClientLearnsTheRosterFromALeaverThatIsAllItKnows(t *testing.T) {
	story(t, 1, 8, func(w *world) {
		old, k := w.running()[0], w.budgetKeys(1)[0]
		client := w.restKnowingOnly(old)
		w.start(w.addHost())
		w.until("the join", w.whole)
		w.retire(old)
		w.until("the leave", func() bool { return old.dead })
		w.run(sec)
		w.want(admitted, client, k, 0, 1)
	})
}

func TestARestingClientOutlivesTheLoneNodeThatItDialled(t *testing.T) {
	story(t, 1, 8, func(w *world) {
		old, k := w.running()[0], w.budgetKeys(1)[0]
		client := w.restKnowingOnly(old)
		w.start(w.addHost())
		w.start(w.addHost())
		w.until("the joins", w.whole)
		old.kill()
		w.run(5 * sec)
		w.want(admitted, client, k, 0, 1)
	})
}

func TestAWakingClientRepeatsACallThatAHolderItHadNotHeardOfHasLost(t *testing.T) {
	story(t, 3, 8, func(w *world) {
		client, keys := w.dial(false), w.budgetKeys(64)
		owners := map[*key]*process{}
		for _, k := range keys {
			holders, _ := w.chain(k)
			owners[k] = holders[0]
		}
		w.run(2*sec + w.between(0, sec))
		stop := w.withholdViews(client)
		joiner := w.start(w.addHost())
		w.until("the join", w.whole)
		stop()
		i := slices.IndexFunc(keys, func(k *key) bool {
			holders, _ := w.chain(k)
			return slices.Equal(holders, []*process{owners[k], joiner})
		})
		w.stall(joiner)
		w.after(20*ms, joiner.kill)
		w.want(admitted, client, keys[i], 0, 1)
	})
}
