package main

import (
	"fmt"
	"html"
	"math"
	"strings"
)

// bar is one ratio to a peer.
type bar struct {
	label string
	verdict
}

// bars returns every ratio, but for the repeats with a cluster secret.
func bars(rep *report) (all []bar) {
	for _, r := range rep.Rows {
		var judged []result
		for _, res := range r.Results {
			if res.Judged && (len(judged) == 0 || !strings.HasSuffix(res.Name, secretSuffix)) {
				judged = append(judged, res)
			}
		}
		for _, res := range judged {
			label := r.Title
			if len(judged) > 1 && res.Name != "rlnode" {
				name, _, _ := strings.Cut(strings.TrimPrefix(res.Name, "rlnode, "), " (")
				label += ": " + name
			}
			for _, v := range r.verdicts(res) {
				if v.times > 0 {
					all = append(all, bar{label, v})
				}
			}
		}
	}
	return all
}

// The chart's layout, in pixels.
const (
	chartWidth, plotLeft, plotRight = 1020, 380, 790
	plotTop, barPitch, barHeight    = 62, 22, 14
)

// chart draws the ratios as bars that start at 1x, on a logarithmic axis.
func chart(rep *report) string {
	all := bars(rep)
	low, high := -1.0, 2.0 // powers of two
	for _, b := range all {
		low, high = min(low, math.Floor(math.Log2(b.times))), max(high, math.Ceil(math.Log2(max(b.times, b.ratio.Target))))
	}
	x := func(times float64) float64 { return plotLeft + (math.Log2(times)-low)/(high-low)*(plotRight-plotLeft) }
	bottom := plotTop + barPitch*len(all)

	var svg strings.Builder
	draw := func(format string, args ...any) { fmt.Fprintf(&svg, format+"\n", args...) }
	draw(`<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d" font-family="system-ui, sans-serif" font-size="12" fill="#1f2328">`, chartWidth, bottom+32)
	draw(`<rect width="100%%" height="100%%" fill="#fff"/>`)
	draw(`<text x="16" y="26" font-size="15" font-weight="600">rlnode's decisions a second, as a multiple of the peer's</text>`)
	draw(`<text x="16" y="45" fill="#59636e">Logarithmic scale. A black mark is the target: blue meets it, orange misses it, grey has none.</text>`)
	for power := low; power <= high; power++ {
		at, colour := x(math.Exp2(power)), "#e3e6ea"
		if power == 0 {
			colour = "#59636e"
		}
		draw(`<path d="M%.1f %dV%d" stroke="%s"/>`, at, plotTop-4, bottom, colour)
		draw(`<text x="%.1f" y="%d" text-anchor="middle" fill="#59636e">%gx</text>`, at, bottom+16, math.Exp2(power))
	}
	for i, b := range all {
		y, colour := plotTop+barPitch*i, "#2f6fb7"
		if b.ratio.Target == 0 {
			colour = "#9aa4af"
		} else if !b.met {
			colour = "#e08a1e"
		}
		if i == 0 || all[i-1].label != b.label {
			draw(`<text x="%d" y="%d" text-anchor="end">%s</text>`, plotLeft-10, y+11, html.EscapeString(b.label))
		}
		draw(`<rect x="%.1f" y="%d" width="%.1f" height="%d" fill="%s"/>`, min(x(1), x(b.times)), y, math.Abs(x(b.times)-x(1)), barHeight, colour)
		if b.ratio.Target > 0 {
			draw(`<path d="M%.1f %dv%d" stroke="#1f2328" stroke-width="2"/>`, x(b.ratio.Target), y-2, barHeight+4)
		}
		draw(`<text x="%d" y="%d">%s</text>`, plotRight+12, y+11, html.EscapeString(b.text))
	}
	draw(`</svg>`)
	return svg.String()
}
