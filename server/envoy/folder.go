package envoy

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/rlnode/rlnode/internal/limits"
)

const watchEvery = 500 * time.Millisecond

// Validate returns the first thing that is wrong with the files in dir, naming
// the file and the line.
func Validate(dir string) error {
	_, err := load(dir)
	return err
}

// Reload reads the folder again. On an error the old rules stay. What keys
// have spent is kept either way.
func (s *Service) Reload() error {
	s.reloading.Lock()
	defer s.reloading.Unlock()
	domains, err := load(s.dir)
	if err == nil {
		s.domains.Store(&domains)
	}
	return err
}

// Watch reloads whenever the folder's files change, and logs the outcome,
// until ctx ends.
func (s *Service) Watch(ctx context.Context) {
	limits.Watch(ctx, s.dir, watchEvery, func() {
		if err := s.Reload(); err != nil {
			s.log.Error("Envoy rules not reloaded; the old ones stay", "error", err)
			return
		}
		s.log.Info("Envoy rules loaded", "dir", s.dir)
	})
}

type source struct {
	path string
	data []byte
}

func readFolder(dir string) ([]source, error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	var sources []source
	for _, e := range entries {
		if ext := strings.ToLower(filepath.Ext(e.Name())); e.Name()[0] == '.' || (ext != ".yaml" && ext != ".yml") {
			continue
		}
		path := filepath.Join(dir, e.Name())
		data, err := os.ReadFile(path)
		if err != nil {
			return nil, err
		}
		sources = append(sources, source{path, data})
	}
	if len(sources) == 0 {
		return nil, fmt.Errorf("%s: holds no .yaml or .yml file", dir)
	}
	return sources, nil
}

func load(dir string) (map[string]*branch, error) {
	sources, err := readFolder(dir)
	if err != nil {
		return nil, err
	}
	domains, origins := map[string]*branch{}, map[string]string{}
	for _, src := range sources {
		f, err := parseFile(src.data)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", src.path, err)
		}
		if other, taken := origins[f.Domain.s]; taken {
			return nil, fmt.Errorf("%s: %w", src.path, f.Domain.errorf("domain", "%q is also in %s", f.Domain.s, other))
		}
		if domains[f.Domain.s], err = buildDomain(f); err != nil {
			return nil, fmt.Errorf("%s: %w", src.path, err)
		}
		origins[f.Domain.s] = src.path
	}
	return domains, nil
}
