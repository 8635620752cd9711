package main

import (
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
)

// Weight is the memory of a contender's servers, or what its keys added to that.
type Weight struct {
	Heap     int64 // Go's live heap, or Redis's used_memory
	Resident int64
	Copies   int64 // buckets held, where the system can say
}

// Weigh reports this process's live heap and its node's buckets.
func (c *Child) Weigh(_ None, w *Weight) error {
	c.keys = keySet{} // the caller's own copy
	runtime.GC()      // pools are emptied by the second collection
	debug.FreeOSMemory()
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	w.Heap = int64(m.HeapAlloc)
	if c.node != nil {
		w.Copies = c.node.Stats().Keys
	}
	return nil
}

// weighKeys fills the contender with its keys, and returns what they added.
func (s *stage) weighKeys() (Weight, error) {
	before, err := s.weigh()
	if err != nil {
		return Weight{}, err
	}
	if err := s.caller.call("Fill", s.plan, nil); err != nil {
		return Weight{}, err
	}
	after, err := s.weigh()
	if err != nil {
		return Weight{}, err
	}
	copies := int64(s.plan.Work.Keys.Count)
	if s.ours() {
		copies *= 2
	}
	if s.system != sysGubernator && after.Copies != copies {
		return Weight{}, fmt.Errorf("holds %d buckets, not %d", after.Copies, copies)
	}
	return Weight{Heap: after.Heap - before.Heap, Resident: after.Resident - before.Resident, Copies: copies}, nil
}

func (s *stage) weigh() (total Weight, err error) {
	for i, p := range s.servers {
		var w Weight
		if s.system == sysRedis {
			w, err = weighRedis(s.plan.Members[i])
		} else {
			err = p.call("Weigh", None{}, &w)
		}
		if err == nil {
			w.Resident, err = resident(p)
		}
		if err != nil {
			return total, err
		}
		total = Weight{total.Heap + w.Heap, total.Resident + w.Resident, total.Copies + w.Copies}
	}
	return total, nil
}

// resident returns the bytes of p in memory, less those backed by files.
func resident(p *process) (int64, error) {
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/statm", p.cmd.Process.Pid))
	if err != nil {
		return 0, err
	}
	var size, pages, shared int64
	_, err = fmt.Sscan(string(text), &size, &pages, &shared)
	return (pages - shared) * int64(os.Getpagesize()), err
}
