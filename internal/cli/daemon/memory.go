package daemon

import (
	"log/slog"

	"github.com/KimMachineGun/automemlimit/memlimit"

	"github.com/rlnode/rlnode/node"
)

// uncontained is the default cap of a process whose memory nothing limits.
const uncontained = 512 << 20

// ChooseMaxMemory returns the cap that was asked for, or for zero the largest
// that fits the container's memory limit.
func ChooseMaxMemory(asked int64, log *slog.Logger) int64 {
	container, err := memlimit.FromCgroup()
	if err != nil {
		log.Debug("found no container memory limit", "why", err)
		container = 0
	}
	return chooseMaxMemory(asked, int64(container), log)
}

func chooseMaxMemory(asked, container int64, log *slog.Logger) int64 {
	maxMemory := asked
	switch {
	case asked != 0:
	case container == 0:
		maxMemory = uncontained
	default:
		maxMemory = max((container-node.AdvisedMemory(0))/3*2, container/16, 1<<20)
		log.Info("--max-memory follows the container's limit", "max_memory_mib", maxMemory>>20, "container_mib", container>>20)
	}
	if container != 0 && node.AdvisedMemory(maxMemory) > container {
		log.Warn("under load this node may need more memory than its container has: raise that limit, or lower --max-memory",
			"needs_mib", node.AdvisedMemory(maxMemory)>>20, "container_mib", container>>20)
	}
	return maxMemory
}
