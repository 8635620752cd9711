package server

import (
	"context"
	"crypto/x509"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/rlnode/rlnode/api"
)

// This file announces the ends of certificates: in the metrics, the notices and the log.

const (
	day = 24 * time.Hour
	// expiryNotice is the notice that RlnodeCertificateExpiring gives too.
	expiryNotice = 14 * day
	// shortLife is the life up to which a certificate is taken to be renewed by a machine. It is always near its end.
	shortLife = 30 * day
	// presentFor is how long a client's certificate counts after its last use.
	presentFor = time.Hour
	// recheckEvery is how often the log looks at the ends, and an open stream at its certificate.
	recheckEvery = 5 * time.Minute
)

// sighting is a use of a client's certificate.
type sighting struct {
	cert *x509.Certificate
	at   time.Time
}

// sight keeps cert if it is the first to end of those in use. It keeps only that
// one, so a call pays for no lock. When that falls out of use, the next calls find another.
func (c *certificates) sight(cert *x509.Certificate, now time.Time) {
	if cert.NotAfter.Sub(cert.NotBefore) <= shortLife {
		return
	}
	for {
		first := c.firstClient.Load()
		if first != nil && now.Sub(first.at) < presentFor {
			order := cert.NotAfter.Compare(first.cert.NotAfter)
			if order > 0 || order == 0 && now.Sub(first.at) < time.Minute {
				return
			}
		}
		if c.firstClient.CompareAndSwap(first, &sighting{cert, now}) {
			return
		}
	}
}

// ending is the first certificate to end of one kind: "node", "client_ca" or "client".
type ending struct {
	kind string
	cert *x509.Certificate
}

func firstToEnd(certs []*x509.Certificate) *x509.Certificate {
	return slices.MinFunc(certs, func(a, b *x509.Certificate) int { return a.NotAfter.Compare(b.NotAfter) })
}

func (c *certificates) endings() (all []ending) {
	files := c.inForce.Load()
	if len(files.chain) > 0 {
		all = append(all, ending{"node", firstToEnd(files.chain)})
	}
	if len(files.authorities) > 0 {
		all = append(all, ending{"client_ca", firstToEnd(files.authorities)})
	}
	if first := c.firstClient.Load(); first != nil && time.Since(first.at) < presentFor {
		all = append(all, ending{"client", first.cert})
	}
	return all
}

// due leaves a short-lived certificate alone until the last quarter of its life, by when its issuer should have renewed it.
func (e ending) due() bool {
	notice := expiryNotice
	if life := e.cert.NotAfter.Sub(e.cert.NotBefore); life <= shortLife {
		notice = life / 4
	}
	return time.Until(e.cert.NotAfter) < notice
}

func (e ending) over() bool { return time.Now().After(e.cert.NotAfter) }

// expiryNotices names a certificate only if detailed, since it may be another caller's.
func (c *certificates) expiryNotices(detailed bool) (all []api.Notice) {
	for _, e := range c.endings() {
		if !e.due() {
			continue
		}
		what, ends := "A "+e.kind+" certificate", "expires"
		if detailed {
			what = fmt.Sprintf("The %s certificate %q", e.kind, nameOf(e.cert))
		}
		if e.over() {
			ends = "expired"
		}
		all = append(all, api.Notice{Warning: true, Text: fmt.Sprintf("%s %s at %s. Renew it: callers cannot connect with one that has expired.",
			what, ends, e.cert.NotAfter.UTC().Format(time.RFC3339))})
	}
	return all
}

// warnOfExpiry logs each certificate that is due, once a day and when it expires, until ctx ends.
func (c *certificates) warnOfExpiry(ctx context.Context) {
	type warning struct {
		end  int64
		over bool
	}
	last, lastAt := map[string]warning{}, map[string]time.Time{}
	tick := time.NewTicker(recheckEvery)
	defer tick.Stop()
	for {
		for _, e := range c.endings() {
			w := warning{e.cert.NotAfter.Unix(), e.over()}
			if !e.due() || w == last[e.kind] && time.Since(lastAt[e.kind]) < day {
				continue
			}
			last[e.kind], lastAt[e.kind] = w, time.Now()
			level, text := slog.LevelWarn, "a certificate expires soon"
			if w.over {
				level, text = slog.LevelError, "a certificate has expired"
			}
			c.log.Log(ctx, level, text, "certificate", e.kind, "name", nameOf(e.cert), "expires", e.cert.NotAfter)
		}
		select {
		case <-tick.C:
		case <-ctx.Done():
			return
		}
	}
}

type expiryCollector struct{ *certificates }

// Describe names nothing, so that series may come and go.
func (expiryCollector) Describe(chan<- *prometheus.Desc) {}

func (c expiryCollector) Collect(out chan<- prometheus.Metric) {
	desc := prometheus.NewDesc("rlnode_certificate_expiry_timestamp_seconds",
		"When the first of the certificates in use of one kind ends, in Unix time.", []string{"certificate"}, nil)
	for _, e := range c.endings() {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(e.cert.NotAfter.Unix()), e.kind)
	}
}
