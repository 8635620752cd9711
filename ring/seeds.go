package ring

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/rlnode/rlnode/transport"
)

const lookupTimeout = 2 * time.Second

// seed is one entry of the join list.
type seed struct {
	host string // empty for a literal address
	port uint16

	addrs    []netip.AddrPort // from the last lookup that succeeded
	resolved bool             // the last lookup succeeded
	// fleet is set once the name has listed two members at once. Until then it
	// may be one node's own name, whose silence about the others means nothing.
	fleet bool
	turn
}

// turn orders lookups, and joins, so that each gets its share.
type turn struct {
	busy  bool
	began time.Time
}

func parseSeeds(spellings []string) ([]*seed, error) {
	var seeds []*seed
	for _, spelling := range spellings {
		host, port, err := transport.SplitAddr(strings.TrimSpace(spelling), transport.DefaultPort)
		if err != nil {
			return nil, fmt.Errorf("--join %q: %w", spelling, err)
		}
		ip, notIP := netip.ParseAddr(host)
		switch {
		case host == "" || port == 0 || ip.IsUnspecified() || ip.Zone() != "":
			return nil, fmt.Errorf("--join %q: want the host:port of a node", spelling)
		case notIP != nil:
			seeds = append(seeds, &seed{host: host, port: port})
		default:
			seeds = append(seeds, &seed{addrs: []netip.AddrPort{netip.AddrPortFrom(ip.Unmap(), port)}, resolved: true})
		}
	}
	return seeds, nil
}

// lookUp resolves a seed's name. Where it has addresses of both families, only
// those of self's family are kept, so that each node counts once.
func lookUp(ctx context.Context, r Resolver, host string, port uint16, self netip.Addr) ([]netip.AddrPort, error) {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	ips, err := r.LookupNetIP(ctx, "ip", host)
	if err != nil {
		return nil, err
	}
	var same, other []netip.AddrPort
	for _, ip := range ips {
		if addr := netip.AddrPortFrom(ip.Unmap().WithZone(""), port); addr.Addr().Is4() == self.Is4() {
			same = append(same, addr)
		} else {
			other = append(other, addr)
		}
	}
	if len(same) == 0 {
		same = other
	}
	if len(same) == 0 {
		return nil, errors.New("the name has no address")
	}
	return distinct(same), nil
}

func distinct(addrs []netip.AddrPort) []netip.AddrPort {
	slices.SortFunc(addrs, netip.AddrPort.Compare)
	return slices.Compact(addrs)
}
