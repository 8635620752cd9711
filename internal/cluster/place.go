package cluster

import (
	"github.com/rlnode/rlnode/internal/roster"
	"github.com/rlnode/rlnode/ring"
)

// RingPlace places the first partitions of the ring: all ring.Partitions of
// them in a real node, and fewer to make a simulation quick.
func RingPlace(partitions int) roster.Place {
	var placer ring.Placer
	return func(members []roster.Member, replicas int) [][]uint16 {
		places := make([]ring.Place, len(members))
		for i, m := range members {
			places[i] = ring.Place{Name: m.Name, Zone: m.Zone}
		}
		return placer.Holders(places, replicas)[:partitions]
	}
}
