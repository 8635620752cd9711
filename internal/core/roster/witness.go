package roster

import "slices"

// A durable yes skips the disks that are failing. So while no complete holder of a partition
// has a sound disk, its yeses may be only on the disk of a member that has since handed it
// over, was still fetching it, or has gone. Two rules keep them:
//
//   - A node erases no copy of such a partition; see View.Exposed.
//   - A member with a disk that goes meanwhile is a witness. If the holders are lost too, the
//     doubt is not written off until every witness is back to hand in its copies, or gone for good.

// Exposed reports whether some complete holder of partition p has a disk, and none a sound one.
func (v *View) Exposed(p int) (exposed bool) {
	for i, m := range v.Chain(p) {
		if holder := &v.Members[m]; holder.Disk && v.complete(p, i) {
			if holder.DiskHealth == DiskSound {
				return false
			}
			exposed = true
		}
	}
	return exposed
}

func (v *View) anyExposed() bool {
	for p := range v.Partitions() {
		if v.Exposed(p) {
			return true
		}
	}
	return false
}

// AwaitsWitnesses reports whether some doubt is not to be written off without them.
func (r *Roster) AwaitsWitnesses() bool {
	return slices.ContainsFunc(r.Doubts, func(d Doubt) bool { return d.Exposed })
}

// RecordWitnesses brings the witnesses of r, the roster after before, up to date.
// describe is asked about the members that have gone.
func (r *Roster) RecordWitnesses(before *View, describe func(*Member) Missing) {
	unsound := slices.ContainsFunc(before.Members, func(m Member) bool { return m.State != Failed && m.DiskHealth != DiskSound })
	if !before.AwaitsWitnesses() && (!unsound || !before.anyExposed()) {
		r.Witnesses = nil // Every yes is on the disk of a member of before.
	}
	for i := range before.Members {
		if m := &before.Members[i]; (unsound || before.AwaitsWitnesses()) && m.Disk && m.State != Failed && !r.lists(m.Identity()) {
			r.Witnesses = append(r.Witnesses, describe(m))
		}
	}
	// One that is back becomes a witness again, under its new tenure, if it goes again.
	r.Witnesses = slices.DeleteFunc(r.Witnesses, func(w Missing) bool { return !r.Awaits(&w) })
	r.Witnesses = r.Witnesses[max(len(r.Witnesses)-MaxMembers, 0):]
}

// Awaited yields the absent holders and witnesses that doubts wait for. One that is both comes twice.
func (r *Roster) Awaited(yield func(Missing) bool) {
	all := r.Missing
	if r.AwaitsWitnesses() {
		all = slices.Concat(all, r.Witnesses)
	}
	for _, m := range all {
		if r.Awaits(&m) && !yield(m) {
			return
		}
	}
}
