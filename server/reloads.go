package server

import (
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/rlnode/rlnode/api"
)

// reloads keeps the errors of the files of credentials whose last reload failed.
// Such a file may hold a revocation, so a line in the log is not enough.
type reloads struct {
	log *slog.Logger

	mu     sync.Mutex
	failed map[string]error
}

// report takes the outcome of a reload of what.
func (r *reloads) report(what string, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err == nil {
		delete(r.failed, what)
		return
	}
	r.failed[what] = err
	r.log.Error("credentials not reloaded", "what", what, "error", err)
}

func (r *reloads) failures() map[string]error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return maps.Clone(r.failed)
}

func (r *reloads) gauge() prometheus.Collector {
	return prometheus.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "rlnode_credentials_file_error", Help: "1 while a file of secrets, tokens, callers or certificates cannot be loaded.",
	}, func() float64 { return float64(min(len(r.failures()), 1)) })
}

// notices gives the errors only if detailed, since they name other callers and their files.
func (r *reloads) notices(detailed bool) (all []api.Notice) {
	failed := r.failures()
	for _, what := range slices.Sorted(maps.Keys(failed)) {
		why := "the node's log says why"
		if detailed {
			why = failed[what].Error()
		}
		all = append(all, api.Notice{Warning: true, Text: fmt.Sprintf("The reload of %s failed, so some old credentials may still apply: %s.", what, why)})
	}
	return all
}
