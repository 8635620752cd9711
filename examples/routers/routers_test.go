package routers

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/go-chi/chi/v5"
	"github.com/labstack/echo/v5"

	"github.com/rlnode/rlnode/bucket"
	"github.com/rlnode/rlnode/middleware"
	"github.com/rlnode/rlnode/node"
	"github.com/rlnode/rlnode/nodetest"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// left is what a handler reads of the guard's decision.
func left(r *http.Request) string {
	return fmt.Sprint(middleware.FromContext(r.Context()).Decision.Remaining)
}

func wrong(r *http.Request) bool { return r.URL.Query().Get("password") != "right" }

func chiRoutes(router *chi.Mux) http.Handler {
	show := func(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, left(r)) }
	router.Get("/users/{name}", show)
	router.Route("/teams", func(teams chi.Router) { teams.Get("/{name}", show) })
	router.Get("/login", func(w http.ResponseWriter, r *http.Request) {
		if wrong(r) {
			w.WriteHeader(http.StatusUnauthorized)
		}
		show(w, r)
	})
	return router
}

func TestRouters(t *testing.T) {
	gin.SetMode(gin.TestMode)
	for name, build := range map[string]func(bucket.Limiter, middleware.Inbound) http.Handler{
		"chi": func(l bucket.Limiter, cfg middleware.Inbound) http.Handler { return chiRoutes(must(Chi(l, cfg))) },
		"chi, with no Route": func(l bucket.Limiter, cfg middleware.Inbound) http.Handler {
			router := chi.NewRouter()
			router.Use(must(middleware.NewGuard(l, cfg)).Handler)
			return chiRoutes(router)
		},
		"gin": func(l bucket.Limiter, cfg middleware.Inbound) http.Handler {
			router, show := must(Gin(l, cfg)), func(c *gin.Context) { c.String(http.StatusOK, left(c.Request)) }
			router.GET("/users/:name", show)
			router.Group("/teams").GET("/:name", show)
			router.GET("/login", func(c *gin.Context) {
				if wrong(c.Request) {
					c.AbortWithStatus(http.StatusUnauthorized)
				}
			}, show)
			return router
		},
		"echo": func(l bucket.Limiter, cfg middleware.Inbound) http.Handler {
			router, show := must(Echo(l, cfg)), func(c *echo.Context) error { return c.String(http.StatusOK, left(c.Request())) }
			router.GET("/users/:name", show)
			router.Group("/teams").GET("/:name", show)
			router.GET("/login", func(c *echo.Context) error {
				if wrong(c.Request()) {
					return echo.ErrUnauthorized // echo writes this after its middleware has returned.
				}
				return show(c)
			})
			return router
		},
	} {
		t.Run(name, func(t *testing.T) {
			n, _ := nodetest.New(t, time.Now(), node.Config{Limits: []byte("limits: {route: {fixed_window: 3/h}, login: {fixed_window: 2/h}}")})
			isLogin := func(c middleware.Call) bool { return c.HTTP.URL.Path == "/login" }
			router := build(n, middleware.Inbound{Limits: []middleware.Limit{
				{Name: "route", Key: middleware.ByRoute, When: func(c middleware.Call) bool { return !isLogin(c) }},
				{Name: "login", Key: middleware.ByClientAddr, When: isLogin, Used: middleware.OnlyFailures(http.StatusOK)},
			}})
			get := func(url string, status int) *httptest.ResponseRecorder {
				t.Helper()
				w := httptest.NewRecorder()
				if router.ServeHTTP(w, httptest.NewRequest(http.MethodGet, url, nil)); w.Code != status {
					t.Errorf("%s: got %d %s, want %d", url, w.Code, w.Body, status)
				}
				return w
			}
			for _, route := range []string{"/users/", "/teams/"} {
				for i := range 20 {
					url := route + string(rune('a'+i))
					if i >= 3 {
						if body := get(url, http.StatusTooManyRequests).Body.String(); body[len(body)-2:] != "}\n" {
							t.Errorf("the handler ran after a refusal: %s", body)
						}
					} else if w, want := get(url, http.StatusOK), fmt.Sprint(2-i); w.Body.String() != want || w.Header().Get("X-RateLimit-Remaining") != want {
						t.Errorf("%s: the handler saw %s left, with the headers %v", url, w.Body, w.Header())
					}
				}
			}
			for range 5 {
				get("/login?password=right", http.StatusOK)
			}
			get("/login", http.StatusUnauthorized)
			get("/login", http.StatusUnauthorized)
			get("/login", http.StatusTooManyRequests)
		})
	}
}
