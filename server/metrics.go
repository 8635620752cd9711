package server

import (
	"net/http"
	"slices"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	dto "github.com/prometheus/client_model/go"

	"github.com/rlnode/rlnode/internal/core/ops"
)

// newRegistry holds the process's and the server's metrics. Serve adds the node's.
func (s *Server) newRegistry() *prometheus.Registry {
	r := prometheus.NewRegistry()
	r.MustRegister(
		collectors.NewGoCollector(),
		auditCollector{s.audit},
		s.latency,
		expiryCollector{s.trust.certificates},
		s.reloads.gauge(),
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
		prometheus.NewGaugeFunc(prometheus.GaugeOpts{
			Name: "rlnode_build_info", Help: "Always 1.", ConstLabels: prometheus.Labels{"version": s.version},
		}, func() float64 { return 1 }),
	)
	usages := map[string]func() (used, refusals int64){
		"batch_items": s.load.batches.Usage, "client_frame_bytes": s.load.frames.Usage, "reports": s.load.reports.Usage, "listings": s.load.listings.Usage,
	}
	for _, sem := range s.load.semaphores() {
		usages[sem.Name] = sem.Usage
	}
	for name, usage := range usages {
		bound := prometheus.Labels{"bound": name}
		r.MustRegister(
			prometheus.NewGaugeFunc(prometheus.GaugeOpts{
				Name: "rlnode_server_in_use", Help: "How much of one of the server's bounds is in use.", ConstLabels: bound,
			}, func() float64 { used, _ := usage(); return float64(used) }),
			prometheus.NewCounterFunc(prometheus.CounterOpts{
				Name: "rlnode_server_shed_total", Help: "Connections and calls refused at one of the server's bounds.", ConstLabels: bound,
			}, func() float64 { _, refusals := usage(); return float64(refusals) }),
		)
	}
	return r
}

// metricsHandler shows a caller that has only some limits no series of other limits or callers.
func (s *Server) metricsHandler() http.Handler {
	whole := promhttp.HandlerFor(s.registry, promhttp.HandlerOpts{})
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if who := callerIn(r.Context()); who.Limits.Whole() {
			whole.ServeHTTP(w, r)
		} else {
			promhttp.HandlerFor(ownSeries{s.registry, who}, promhttp.HandlerOpts{}).ServeHTTP(w, r)
		}
	})
}

type ownSeries struct {
	all prometheus.Gatherer
	who *ops.Caller
}

func (g ownSeries) Gather() ([]*dto.MetricFamily, error) {
	foreign := func(l *dto.LabelPair) bool {
		return l.GetName() == "limit" && !g.who.Limits.Covers(l.GetValue()) || l.GetName() == "caller" && l.GetValue() != g.who.Name
	}
	families, err := g.all.Gather()
	for _, f := range families {
		f.Metric = slices.DeleteFunc(f.Metric, func(m *dto.Metric) bool { return slices.ContainsFunc(m.GetLabel(), foreign) })
	}
	return slices.DeleteFunc(families, func(f *dto.MetricFamily) bool { return len(f.Metric) == 0 }), err
}
