package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/rlnode/rlnode/internal/clock"
	"github.com/rlnode/rlnode/internal/core/roster"
	"github.com/rlnode/rlnode/internal/core/router"
	"github.com/rlnode/rlnode/transport"
)

const (
	defaultPort   = 7422
	lookUpTimeout = 2 * time.Second
)

// dialer keeps a stream to every address that is configured, or that a member
// without a stream advertises.
type dialer struct {
	router  *router.Router
	clock   *clock.Clock
	log     *slog.Logger
	seeds   []seed
	config  transport.ClientConfig
	refused chan error // of this client's credentials or version
	woken   chan struct{}

	loopbackOnly bool // The token has nothing to protect it on a network.

	mu   sync.Mutex
	last error
}

var errCleartext = errors.New("the token would cross the network in the clear: " +
	"set Config.TLS, or Config.Plaintext if a service mesh or a tunnel encrypts the traffic")

// exposesToken is asked of each address that is dialled, since a name may
// resolve to anything and a node may advertise anything.
func (d *dialer) exposesToken(addr netip.AddrPort) bool {
	return d.loopbackOnly && !addr.Addr().IsLoopback()
}

type seed struct {
	host  string
	port  uint16
	addrs []netip.AddrPort // as last looked up
}

func newDialer(cfg Config, self roster.ID, c *clock.Clock) (*dialer, error) {
	if len(cfg.Addrs) == 0 {
		return nil, errors.New("rlnode: Addrs: name at least one node")
	}
	d := &dialer{clock: c, log: cfg.Logger, refused: make(chan error, 1), woken: make(chan struct{}, 1)}
	for _, addr := range cfg.Addrs {
		host, port, err := transport.SplitAddr(addr, defaultPort)
		if err != nil || host == "" {
			return nil, fmt.Errorf("rlnode: Addrs: %q is not host:port", addr)
		}
		d.seeds = append(d.seeds, seed{host: host, port: port})
	}
	if strings.ContainsFunc(cfg.Token, func(c rune) bool { return c < ' ' || c > '~' }) {
		return nil, errors.New("rlnode: Token: must be printable ASCII, with no line break")
	}
	d.loopbackOnly = cfg.Token != "" && cfg.TLS == nil && !cfg.Plaintext
	first := d.seeds[0]
	d.config = transport.ClientConfig{Self: transport.Hello{ID: self}, Token: cfg.Token, TLS: cfg.TLS.Clone()}
	if secure := d.config.TLS; secure != nil {
		secure.ServerName = cmp.Or(secure.ServerName, first.host)
		first.host = secure.ServerName
	}
	d.config.Authority = net.JoinHostPort(first.host, strconv.Itoa(int(first.port)))
	return d, nil
}

func (d *dialer) run(ctx context.Context) {
	var streams sync.WaitGroup
	defer streams.Wait()
	dials, ended := router.NewDials[netip.AddrPort](d.router), make(chan netip.AddrPort)
	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		if dials.LookUpDue(d.clock.Now()) {
			d.lookUp(ctx)
			dials.LookedUp(d.clock.Now())
		}
		for _, addr := range dials.Due(d.wanted(), d.clock.Now()) {
			streams.Go(func() {
				freed := make(chan struct{})
				free := sync.OnceFunc(func() { close(freed) })
				defer free()
				streams.Go(func() {
					<-freed
					select {
					case ended <- addr:
					case <-ctx.Done():
					}
				})
				d.dial(ctx, addr, free)
			})
		}
		now := d.clock.Now()
		timer.Reset(dials.Next(now).Sub(now))
		select {
		case <-ctx.Done():
			return
		case <-timer.C:
		case <-d.woken:
		case addr := <-ended:
			dials.Ended(addr, d.clock.Now())
		}
	}
}

// wake has run look again at what is wanted. It never blocks.
func (d *dialer) wake() {
	select {
	case d.woken <- struct{}{}:
	default:
	}
}

// wanted lists the seeds' addresses, and those of the members that have no stream.
// A member that the token may not be sent to is left out, and reached through a seed.
func (d *dialer) wanted() (wanted []netip.AddrPort) {
	for _, s := range d.seeds {
		wanted = append(wanted, s.addrs...)
	}
	// A remote node's loopback address is not this host's.
	local := slices.ContainsFunc(wanted, func(a netip.AddrPort) bool { return a.Addr().IsLoopback() })
	for _, advertised := range d.router.Unconnected() {
		if addr, err := netip.ParseAddrPort(advertised); err == nil && !d.exposesToken(addr) && (local || !addr.Addr().IsLoopback()) {
			wanted = append(wanted, addr)
		}
	}
	return wanted
}

// lookUp resolves the seeds. One that fails keeps its old addresses.
func (d *dialer) lookUp(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, lookUpTimeout)
	defer cancel()
	for i := range d.seeds {
		s := &d.seeds[i]
		ips, err := net.DefaultResolver.LookupNetIP(ctx, "ip", s.host)
		if err != nil {
			d.note(err)
			continue
		}
		s.addrs = s.addrs[:0]
		for _, ip := range ips {
			s.addrs = append(s.addrs, netip.AddrPortFrom(ip.Unmap(), s.port))
		}
	}
}

func (d *dialer) dial(ctx context.Context, addr netip.AddrPort, leaving func()) {
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	cfg := d.config
	cfg.Endpoint = endpoint{d.router, d.clock, router.Socket{HangUp: hangUp, Leaving: leaving}}
	err := errCleartext
	if !d.exposesToken(addr) {
		err = transport.DialClient(ctx, addr.String(), cfg)
	}
	if ctx.Err() != nil {
		return
	}
	d.note(fmt.Errorf("%s: %w", addr, err))
	if transport.Denied(err) || errors.Is(err, errCleartext) {
		select {
		case d.refused <- err:
			d.log.Error("this client may not use a node", "addr", addr, "error", err)
		default:
		}
	}
}

func (d *dialer) note(err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.last = err
}

func (d *dialer) lastError() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.last
}
