package server

import (
	"errors"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
)

// A node that needs no token would obey any web page that its operator opens,
// and a browser offers a client certificate on any page's behalf. These checks
// tell such requests apart by the headers that a page cannot set.

var (
	errCrossOrigin = errors.New("requests from other web pages are refused")
	errForeignHost = errors.New("the Host header must be localhost or an IP address, because this node is on loopback " +
		"and needs no credential; have the proxy rewrite it, or give the node tokens")
)

// checkHost stops DNS rebinding, in which a page's own name is pointed at loopback.
func checkHost(r *http.Request) error {
	host := (&url.URL{Host: r.Host}).Hostname()
	if _, err := netip.ParseAddr(host); err == nil {
		return nil
	}
	host = strings.TrimSuffix(strings.ToLower(host), ".")
	if host == "" || host == "localhost" || strings.HasSuffix(host, ".localhost") {
		return nil
	}
	return errForeignHost
}

// checkOrigin refuses what a browser sends for a page of another origin. Unlike
// http.CrossOriginProtection it covers GET, since profiles are taken by GET.
func checkOrigin(r *http.Request) error {
	if site := r.Header["Sec-Fetch-Site"]; len(site) > 0 {
		if site[0] == "same-origin" || site[0] == "none" {
			return nil
		}
		return errCrossOrigin
	}
	if origin := r.Header["Origin"]; len(origin) > 0 {
		if u, err := url.Parse(origin[0]); err != nil || u.Host != r.Host {
			return errCrossOrigin
		}
	}
	return nil
}
