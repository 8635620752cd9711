package limitsfile

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/rlnode/rlnode/internal/core/codec"
)

// Read loads a limits file, or every *.yaml and *.yml file directly in a
// folder. Errors are as from [Parse], and name the file.
func Read(path string) (Set, error) {
	f := newFile()
	if err := EachFile(path, f.add); err != nil {
		return nil, err
	}
	return f.set, nil
}

// EachFile passes the files that [Read] would load to use, by name, and stops
// at the first error, to which it adds the file's path.
func EachFile(path string, use func(path string, text []byte) error) error {
	sources, err := readSources(path)
	if err != nil {
		return err
	}
	for _, s := range sources {
		if err := use(s.path, s.text); err != nil {
			return fmt.Errorf("%s: %w", s.path, err)
		}
	}
	return nil
}

// Watch looks at what [Read] would load, once per interval until ctx ends, and
// calls changed when it differs from the last call's and two looks in a row
// agree, so that a file being written is left alone. Going missing is a change.
//
// The first steady content counts as a change too: the file may have been
// replaced between the caller's Read and the first look.
func Watch(ctx context.Context, path string, every time.Duration, changed func()) {
	if IsPipe(path) {
		<-ctx.Done()
		return
	}
	ticker := time.NewTicker(every)
	defer ticker.Stop()
	var reported string
	for previous := fingerprint(path); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		current := fingerprint(path)
		if current == previous && current != reported {
			reported = current
			changed()
		}
		previous = current
	}
}

// IsPipe reports a file that is read once, because opening it again would block.
func IsPipe(path string) bool {
	info, err := os.Stat(path)
	return err == nil && !info.IsDir() && !info.Mode().IsRegular()
}

// fingerprint stands for the content at path, or the reason that there is none. It is never empty.
func fingerprint(path string) string {
	sources, err := readSources(path)
	if err != nil {
		return err.Error()
	}
	var sums []byte
	for _, s := range sources {
		sums = codec.Fixed(codec.Bytes(sums, s.path), xxhash.Sum64(s.text))
	}
	return string(sums)
}

type source struct {
	path string
	text []byte
}

func readSources(path string) ([]source, error) {
	paths, err := sourcePaths(path)
	if err != nil {
		return nil, err
	}
	var sources []source
	left := maxBytes
	for _, path := range paths {
		text, err := readAtMost(path, left+1)
		if err != nil {
			return nil, err
		}
		if left -= len(text); left < 0 {
			return nil, fmt.Errorf("%s: %w", path, tooLarge())
		}
		sources = append(sources, source{path, text})
	}
	return sources, nil
}

// sourcePaths skips hidden names, which are editors' scratch files and the
// inner workings of a mounted ConfigMap.
func sourcePaths(path string) ([]string, error) {
	info, err := os.Stat(path)
	if err != nil || !info.IsDir() {
		return []string{path}, nil // The caller reports the error when it opens the path.
	}
	entries, err := os.ReadDir(path)
	if err != nil {
		return nil, err
	}
	var paths []string
	for _, e := range entries {
		ext := strings.ToLower(filepath.Ext(e.Name()))
		if strings.HasPrefix(e.Name(), ".") || ext != ".yaml" && ext != ".yml" {
			continue
		}
		file := filepath.Join(path, e.Name())
		info, err := os.Stat(file)
		if err != nil {
			return nil, err
		}
		if info.Mode().IsRegular() {
			paths = append(paths, file)
		}
	}
	if len(paths) == 0 {
		return nil, fmt.Errorf("%s: the folder holds no *.yaml or *.yml file", path)
	}
	return paths, nil
}

func readAtMost(path string, size int) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return io.ReadAll(io.LimitReader(f, int64(size)))
}
