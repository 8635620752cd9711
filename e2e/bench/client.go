package main

import (
	"context"

	"github.com/rlnode/rlnode/client"
)

func clientDriver(p Plan) (d driver, err error) {
	cfg := client.Config{Token: p.Members[0].Token}
	if cfg.TLS, err = p.Members[0].clientTLS(); err != nil {
		return d, err
	}
	for _, m := range p.Members {
		cfg.Addrs = append(cfg.Addrs, m.ClientAddr)
	}
	ctx, cancel := context.WithTimeout(context.Background(), startTimeout)
	defer cancel()
	c, err := client.Dial(ctx, cfg)
	if err != nil {
		return d, err
	}
	d = checkDriver(c, p.Work)
	d.close = func() { c.Close() }
	return d, nil
}
