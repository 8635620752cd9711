package roster

import (
	"slices"

	"github.com/rlnode/rlnode/internal/core/codec"
)

// Casualties is the members that have died and have not been replaced. It is in the
// roster so that every node tells an operator the same.
type Casualties struct {
	// Dead is in order of death. Rosters share it, and never edit it.
	Dead []Dead
	// Size is how many members there should be. Only a newcomer beyond it replaces
	// one of the dead, so a member that restarts meanwhile hides none.
	Size int
}

// Dead describes a member as of its eviction.
type Dead struct {
	Identity
	Number           uint64 // of the roster that evicted it
	Name, Addr, Zone string
}

// noteDead adds the members with the given IDs, which are about to fail, but for those that were leaving.
func (r *Roster) noteDead(ids []ID) {
	c := &r.Casualties
	c.Size = max(c.Size, r.Count(Active)+r.Count(Joining)+len(c.Dead))
	for _, m := range r.Members {
		if (m.State == Active || m.State == Joining) && slices.Contains(ids, m.ID) {
			c.Dead = append(slices.Clip(c.Dead), Dead{m.Identity(), r.Number, m.Name, m.Addr, m.Zone})
		}
	}
	c.keep(c.Dead)
}

// noteReplaced drops the dead member that the newcomer of the given name replaces, if any.
func (r *Roster) noteReplaced(name string) {
	c := &r.Casualties
	dead := slices.DeleteFunc(slices.Clone(c.Dead), func(d Dead) bool { return d.Name == name })
	spare := r.Count(Active) + r.Count(Joining) + len(dead) - c.Size
	c.keep(dead[min(max(spare, 0), len(dead)):])
}

// Drop stops counting the dead that match, and reports whether there were any.
func (c *Casualties) Drop(match func(Dead) bool) bool {
	dead := slices.DeleteFunc(slices.Clone(c.Dead), match)
	dropped := len(c.Dead) - len(dead)
	c.Size -= dropped
	c.keep(dead)
	return dropped > 0
}

func (c *Casualties) keep(dead []Dead) {
	if c.Dead = dead; len(dead) == 0 {
		*c = Casualties{}
	}
}

func (c *Casualties) append(b []byte) []byte {
	b = codec.Uint(codec.Uint(b, uint64(c.Size)), uint64(len(c.Dead)))
	for _, d := range c.Dead {
		b = codec.Bytes(codec.Bytes(codec.Bytes(codec.Uint(d.Append(b), d.Number), d.Name), d.Addr), d.Zone)
	}
	return b
}

func readCasualties(in *codec.Reader) Casualties {
	c := Casualties{Size: in.Below(MaxMembers + 1)}
	for range in.Below(c.Size + 1) {
		c.Dead = append(c.Dead, Dead{Identity: ReadIdentity(in), Number: in.Uint(), Name: in.Text(), Addr: in.Text(), Zone: in.Text()})
	}
	return c
}
