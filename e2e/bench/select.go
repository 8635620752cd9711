package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"
)

// selectRows keeps the rows that names lists, and in them the contenders that systems lists.
func selectRows(rows []row, names, systems string) ([]row, error) {
	wantRows, wantSystems := strings.Split(names, ","), strings.Split(systems, ",")
	for _, name := range wantRows {
		if !slices.ContainsFunc(rows, func(r row) bool { return r.isIn(name) }) {
			return nil, fmt.Errorf("-rows: there is no row %q; -h lists them", name)
		}
	}
	for _, name := range wantSystems {
		if !slices.Contains([]string{"all", "secret", sysRLNode, sysGubernator, sysRedis, sysFloor}, name) {
			return nil, fmt.Errorf("-systems: there is no system %q; -h lists them", name)
		}
	}
	var chosen []row
	for _, r := range rows {
		r.contenders = slices.DeleteFunc(slices.Clone(r.contenders), func(c contender) bool {
			return !slices.ContainsFunc(wantSystems, c.isIn)
		})
		if slices.ContainsFunc(wantRows, r.isIn) && len(r.contenders) > 0 {
			chosen = append(chosen, r)
		}
	}
	if len(chosen) == 0 {
		return nil, errors.New("none of those rows has any of those systems")
	}
	return chosen, nil
}

func (r row) isIn(set string) bool {
	numbered := unicode.IsDigit(rune(r.name[0]))
	return set == "all" || set == "default" && numbered || set == r.name || strings.HasPrefix(r.name, set+"-")
}

func (c contender) isIn(set string) bool {
	if c.secret {
		return set == "all" || set == "secret"
	}
	return set == "all" || set == c.system
}
