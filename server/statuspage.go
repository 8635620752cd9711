package server

import (
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/rlnode/rlnode/internal/core/ops"
	"github.com/rlnode/rlnode/node"
)

// StatusPage returns n's status page, for a program that embeds the node to mount on a server of its own:
//
//	mux.Handle("/rlnode/", http.StripPrefix("/rlnode", server.StatusPage(n, isOperator)))
//
// It serves the page and the calls that the page makes, none of which spends or changes anything.
// It shows every limit's keys, so it answers only the requests that allow accepts, and the rest with 403.
func StatusPage(n *node.Node, allow func(*http.Request) bool) http.Handler {
	s, err := Listen(Config{}) // With no face it binds nothing and starts nothing.
	if err != nil {
		panic(err)
	}
	s.node = n
	s.serving.Store(true)
	f := s.newHTTPFace()
	maps.DeleteFunc(f.routes, func(_ string, rt route) bool {
		return !slices.Contains([]ops.Op{ops.StatusPage, ops.Members, ops.Limits, ops.Stats, ops.Top, ops.Usage, ops.Peek}, rt.op)
	})
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if allow == nil || !allow(r) {
			http.Error(w, http.StatusText(http.StatusForbidden), http.StatusForbidden)
			return
		}
		if !strings.HasPrefix(r.URL.Path, "/") { // The prefix was stripped with its slash.
			r = r.Clone(r.Context())
			r.URL.Path = "/" + r.URL.Path
		}
		f.ServeHTTP(w, r)
	})
}
