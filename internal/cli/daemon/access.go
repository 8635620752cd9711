package daemon

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"reflect"
	"slices"
	"sync"

	"github.com/rlnode/rlnode/internal/limitsfile"
	"github.com/rlnode/rlnode/server"
)

// access is what is in force of the access file and the token files that it names. As with
// the other credentials, a file that is broken keeps what it still has of its own old contents.
type access struct {
	entries []limitsfile.Caller
	sound   []limitsfile.Caller // as the file was when it last loaded
	tokens  map[string]contents // by file
	// moved says that the token files are no longer those that are being watched.
	moved chan struct{}
}

func readAccess(path string) (a access, err error) {
	if a.entries, err = limitsfile.ReadAccess(path); err != nil {
		return access{}, err
	}
	a.sound, a.tokens = a.entries, map[string]contents{}
	for _, e := range a.entries {
		if _, read := a.tokens[e.TokenFile]; !read && e.TokenFile != "" {
			tokens, err := readTokens(e.TokenFile)
			if err != nil {
				return access{}, tokenFileError(e, err)
			}
			a.tokens[e.TokenFile] = contents{tokens, tokens}
		}
	}
	return a, nil
}

func tokenFileError(e limitsfile.Caller, err error) error {
	return fmt.Errorf("caller %q: token_file: %w", e.Name, err)
}

// callers is never nil, since a file with none still closes the server.
func (a *access) callers() []server.Caller {
	callers := []server.Caller{}
	for _, e := range a.entries {
		callers = append(callers, server.Caller{Name: e.Name, Tokens: a.tokens[e.TokenFile].lines, Certificate: e.Certificate, Limits: e.Limits, Can: e.Can})
	}
	// What a broken file has dropped must not fall back on the flags, which may grant it more.
	for _, e := range a.sound {
		file := a.tokens[e.TokenFile]
		if !slices.ContainsFunc(a.entries, func(in limitsfile.Caller) bool { return in.Name == e.Name }) || !slices.Equal(file.lines, file.sound) {
			callers = append(callers, server.Caller{Tokens: file.sound, Certificate: e.Certificate, Suspended: true})
		}
	}
	return callers
}

// startAccess returns the callers to start with, or nil if there is no access file.
func (d *daemon) startAccess() (_ []server.Caller, err error) {
	if d.cfg.Files.Access == "" {
		return nil, nil
	}
	if d.access, err = readAccess(d.cfg.Files.Access); err != nil {
		return nil, fmt.Errorf("--access-file: %w", err)
	}
	d.access.moved = make(chan struct{}, 1)
	d.warnOfEmptyAccess()
	return d.access.callers(), nil
}

func (d *daemon) warnOfEmptyAccess() {
	if len(d.access.entries) == 0 {
		d.log.Warn("the file names no caller, so it lets nobody in", "what", "--access-file", "path", d.cfg.Files.Access)
	}
	for _, e := range d.access.entries {
		if e.TokenFile != "" && len(d.access.tokens[e.TokenFile].lines) == 0 {
			d.log.Warn("the file holds no token, so it lets nobody in", "caller", e.Name, "path", e.TokenFile)
		}
	}
}

// watchAccess reloads when the access file or one of its token files changes, until ctx ends.
// A watch starts by reporting what it finds, so no change is missed between one set of files and the next.
func (d *daemon) watchAccess(ctx context.Context) {
	for d.cfg.Files.Access != "" && ctx.Err() == nil {
		d.mu.Lock()
		paths := append(slices.Collect(maps.Keys(d.access.tokens)), d.cfg.Files.Access)
		d.mu.Unlock()

		watching, stop := context.WithCancel(ctx)
		var watchers sync.WaitGroup
		changed := make(chan struct{}, 1)
		for _, path := range paths {
			watchers.Go(func() { limitsfile.Watch(watching, path, watchEvery, func() { signal(changed) }) })
		}
		for watching.Err() == nil {
			select {
			case <-changed:
				d.reloadAccess()
			case <-d.access.moved:
				stop()
			case <-ctx.Done():
			}
		}
		stop()
		watchers.Wait()
	}
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// reloadAccess reads the access file and its token files again. Deleting one revokes what it granted.
func (d *daemon) reloadAccess() (complete bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	path := d.cfg.Files.Access
	entries, err := d.access.sound, error(nil)
	if reloadable(path) {
		entries, err = limitsfile.ReadAccess(path)
		if _, missing := os.Stat(path); err != nil && errors.Is(missing, fs.ErrNotExist) {
			entries, err = nil, nil
		}
	}
	var brokenTokens error
	if err == nil {
		brokenTokens, err = d.applyAccess(entries, entries)
	}
	if err != nil { // The old callers that the file still names stay, and their token files must still be followed.
		var refused error
		brokenTokens, refused = d.applyAccess(d.access.remaining(path), d.access.sound)
		err = errors.Join(err, refused)
	}
	return d.reported("--access-file", errors.Join(err, brokenTokens))
}

// remaining returns the callers that a broken access file leaves in force.
func (a *access) remaining(path string) []limitsfile.Caller {
	if reloadable(path) {
		if named, err := limitsfile.StillNamed(path, a.sound); err == nil {
			return named
		}
	}
	return a.entries
}

// applyAccess puts entries in force, with their token files as they are now. It follows the token files
// of followed, which includes entries and the callers that may return. broken has the errors of those files.
func (d *daemon) applyAccess(entries, followed []limitsfile.Caller) (broken, refused error) {
	next := access{entries: entries, sound: followed, tokens: map[string]contents{}}
	for _, e := range followed {
		if _, read := next.tokens[e.TokenFile]; read || e.TokenFile == "" {
			continue
		}
		if next.tokens[e.TokenFile] = d.access.tokens[e.TokenFile]; !reloadable(e.TokenFile) {
			continue
		}
		var err error
		if next.tokens[e.TokenFile], err = next.tokens[e.TokenFile].withTokensOf(e.TokenFile); err != nil {
			broken = errors.Join(broken, tokenFileError(e, err))
		}
	}
	if reflect.DeepEqual(next.entries, d.access.entries) && reflect.DeepEqual(next.sound, d.access.sound) && reflect.DeepEqual(next.tokens, d.access.tokens) {
		return broken, nil
	}
	if err := d.server.SetCallers(next.callers()); err != nil {
		return broken, err
	}
	if !maps.EqualFunc(next.tokens, d.access.tokens, func(_, _ contents) bool { return true }) {
		signal(d.access.moved)
	}
	d.access.entries, d.access.sound, d.access.tokens = next.entries, next.sound, next.tokens
	d.log.Info("callers changed", "count", len(entries))
	d.warnOfEmptyAccess()
	return broken, nil
}
