package membership

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// Awaited names the nodes without which this one cannot serve, and which an
// operator may therefore have to start or to Forget. It is sorted.
func (m *Membership) Awaited() (names []string) {
	if m.view == nil || m.view.Closed {
		names = slices.DeleteFunc(m.absentReleased(), func(name string) bool { return name == m.Self.Name })
	}
	if m.phase == Waiting || m.phase == Minority {
		for s := range m.liveSeats {
			if !m.present(s) && !m.isForgotten(s.entry.ID) {
				names = append(names, s.entry.Name)
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// NotReadyReason says why the node is not serving, for whom it waits, and what
// an operator can do.
func (m *Membership) NotReadyReason() string {
	const remedy = "start them or restore the network; if they are gone for good, run `rlnode members forget NAME` for each"
	switch awaited := strings.Join(m.Awaited(), ", "); {
	case awaited != "" && m.phase != Minority && (m.member || m.view == nil):
		return fmt.Sprintf("upgrading: waiting for the data directories of %s; %s", awaited, remedy)
	case awaited != "" && m.phase.Down() && m.allGoneBut(m.present) && len(m.absentSeeds()) > 0:
		return fmt.Sprintf("the cluster has no majority: %s seem gone, but the join list also has %s, where no node is in touch, and one may be serving; %s",
			awaited, strings.Join(m.absentSeeds(), ", "), remedy)
	case awaited != "" && m.phase.Down() && m.allGoneBut(m.present) && m.nameHidesDisks():
		return fmt.Sprintf("the cluster has no majority: %s seem gone; if no stopped node has a later data directory, "+
			"run `rlnode members forget NAME` for each", awaited)
	case awaited != "" && m.phase == Minority:
		return fmt.Sprintf("cut off from a majority of the cluster: waiting for %s; %s", awaited, remedy)
	case awaited != "":
		return fmt.Sprintf("the cluster has no majority: waiting for %s; %s", awaited, remedy)
	case m.phase == Minority:
		return "cut off from a majority of the cluster"
	case m.NameTaken():
		return fmt.Sprintf("a running member is already named %q; give this node another name", m.Self.Name)
	case m.member:
		return "fetching buckets"
	case m.view != nil && m.Host.Copies().DiskFailing:
		return "waiting to be admitted to the cluster, but the data directory cannot be written"
	case m.view != nil:
		return "waiting to be admitted to the cluster"
	case !m.seedsAnswered():
		return "a first start needs most of the join list to be running; " +
			cmp.Or(m.sighted.SeedTrouble, "check the join addresses, the cluster name and the secret")
	}
	var silent []string
	for _, p := range m.peers {
		if addr, sighted := m.sighted.Peers[p.ID]; sighted && !m.fresh(p) {
			silent = append(silent, addr)
		}
	}
	if silent != nil {
		return fmt.Sprintf("there is no stream to %s, which gossip has found; check TCP on the cluster port, and that it runs this version",
			strings.Join(silent, ", "))
	}
	return "waiting for a cluster to form"
}
