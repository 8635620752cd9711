package sim

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// plantedBug breaks one rule of the protocol. In file, which is named from
// internal/core, wrong takes the place of right. BUG in it is true while this
// bug is the one on trial.
type plantedBug struct {
	name, file, right, wrong string
	// The test whose name matches story must then fail, and say verdict.
	story, verdict string
}

func plantedBugs() []plantedBug {
	const overAdmission = "over-admission on"
	return []plantedBug{
		{
			"answer before replicating", "replica/serve.go",
			"r.start(p, w, state)\n\treturn false", "r.start(p, w, state)\n\treturn BUG",
			"AnOwnerThatDies", overAdmission,
		},
		{
			"acknowledge for an old roster", "replica/chain.go",
			"p.owner == w.owner && w.at.term >= p.since", "BUG || p.owner == w.owner && w.at.term >= p.since",
			"AnOldOwnerIsFenced", overAdmission,
		},
		{
			"accept an incomplete copy", "replica/replica.go",
			"p.held, p.complete, p.entered = true, false,", "p.held, p.complete, p.entered = true, BUG,",
			"ADeployWhileOneNodeIsCutOff", overAdmission,
		},
		{
			"take evidence for a quorum", "membership/evidence.go",
			"superseded, replaced := false, !e.Disk", "if p := m.byID[e.ID]; BUG && p != nil && p.refused {\nm.forgotten = append(m.forgotten, e.ID)\n}\nsuperseded, replaced := false, !e.Disk",
			"WhoseSidecarDies", "a minority did not fail",
		},
		{
			"let half decide without the oldest", "roster/roster.go",
			"oldest != nil && has(oldest)", "oldest != nil && (BUG || has(oldest))",
			"OfTwoHalves", "from another node's",
		},
		{
			"forget votes in a restart", "membership/saved.go",
			"m.vote.acceptor, m.vote.cast = s.acceptor,", "if BUG {\ns.acceptor = acceptor{}\n}\nm.vote.acceptor, m.vote.cast = s.acceptor,",
			"AVoteOutlivesARestart", "from another node's",
		},
		{
			"found a cluster on refusals", "membership/found.go",
			"return !m.Seeded || m.sighted.SeedsAnswered", "return BUG || !m.Seeded || m.sighted.SeedsAnswered",
			"AnEmptyDiskStartsFirst", overAdmission,
		},
		{
			"doubt nothing", "doubt.go",
			"all := make([]buckets.Doubt, v.Partitions())", "if BUG {\nreturn nil\n}\nall := make([]buckets.Doubt, v.Partitions())",
			"LosingEveryHolder", "may yet come back",
		},
		{
			"end doubt before the horizon", "buckets/doubt.go",
			"since = max(since, c.horizon(spec, false), c.horizon(spec, true))", "if !BUG {\nsince = max(since, c.horizon(spec, false), c.horizon(spec, true))\n}",
			"TestSeeds$", "a binding was lost on|over-admission on (slots|costly)",
		},
		{
			"answer before a quorum has the horizon", "replica/serve.go",
			"ticket != 0 {", "ticket != 0 && !BUG {",
			"NoAnswerBeforeItsHorizon", "while it was bound",
		},
		{
			"decide with no lease", "replica/replica.go",
			"int64(now) < r.lease.Load()", "int64(now) < r.lease.Load() || BUG && r.lease.Load() != 0",
			"AChainThatIsFrozenWhole", overAdmission,
		},
		{
			"carry on without every listed address", "membership/evidence.go",
			"len(m.absentSeeds()) == 0", "(BUG || len(m.absentSeeds()) == 0)",
			"AdmittedBehindASplit", overAdmission,
		},
		{
			"carry on by statuses that are older than the evidence", "membership/evidence.go",
			"p.echo.at < m.survivedAt", "!BUG && p.echo.at < m.survivedAt",
			"ByAnOldStatus", overAdmission,
		},
		{
			"merge stale state over a reset", "replica/recovered.go",
			"to.Foreign(c.tenure)", "BUG || to.Foreign(c.tenure)",
			"ResetsAndRefundsStay", "wrongly refused on",
		},
		{
			"remember no outcome", "replica/serve.go",
			"o.known && !ends &&", "!BUG && o.known && !ends &&",
			"ChargesAndRefundsCountOnce", overAdmission + "|wrongly refused on",
		},
		{
			"undo nothing", "replica/serve.go",
			"case o.units > op.Cost:", "case !BUG && o.units > op.Cost:",
			"AYesThatComesTooLate", "wrongly refused on",
		},
		{
			"undo what a repeat rests on", "buckets/receipts.go",
			"if r.calls--; r.calls > 0 {", "if r.calls--; !BUG && r.calls > 0 {",
			"EachTenantsTotal/deploys", "wrong total on|another reservation",
		},
		{
			"leave changed holds out of a write", "buckets/holds_record.go",
			"c.ids = append(c.ids, id)", "if !BUG {\nc.ids = append(c.ids, id)\n}",
			"EachTenantsTotal/one_fault", "wrong total on",
		},
		{
			"give a durable yes before every disk has it", "replica/disk.go",
			"if w.durable && r.Journal != nil &&", "if (!BUG || len(w.syncs) == 0) && w.durable && r.Journal != nil &&",
			"ADurableYesIsOnEveryHoldersDisk", overAdmission,
		},
		{
			"erase a copy that no sound disk has", "replica/spare.go",
			"if len(p.spares) == 0 {", "if BUG || len(p.spares) == 0 {",
			"ADiskKeepsWhatItHandsOver", overAdmission,
		},
		{
			"write off a doubt without its witnesses", "roster/doubt.go",
			"d.Exposed && len(r.Witnesses) > 0", "!BUG && d.Exposed && len(r.Witnesses) > 0",
			"ADoubtAwaitsTheDisk", overAdmission,
		},
		{
			"acknowledge an override with no quorum", "changes.go",
			"_, ok := c.stored[id]\n\treturn ok", "_, ok := c.stored[id]\n\treturn BUG || ok",
			"AnOverrideOnACutOffNode", "a minority did not fail",
		},
		{
			"follow a roster before fetching the overrides", "receive.go",
			"m.hold(from, kind, body), m.pullFirst(", "!BUG && m.hold(from, kind, body), !BUG && m.pullFirst(",
			"NothingDecidesBeforeItHasEveryOverride", "lacks override",
		},
		{
			"follow a clock that jumps", "walltime/calendar.go",
			"if !agree(c.own, offset) {", "if !BUG && !agree(c.own, offset) {",
			"AWallClockThatJumps", "serve by different times",
		},
		{
			"leave no room for allowances", "buckets/apply.go",
			"case spent+held+c.reserve.Pending > room:", "case !BUG && spent+held+c.reserve.Pending > room:",
			"AnOwnerLeavesRoom", overAdmission,
		},
		{
			"say clear before reporting", "forward/tight.go",
			"if a.owed() == 0 {\n\t\tf.sendClear(a)", "if BUG || a.owed() == 0 {\n\t\tf.sendClear(a)",
			"AnOwnerLeavesRoom", overAdmission,
		},
		{
			"doubt no lost allowance", "roster/allowance.go",
			"&& !reported(m) {", "&& !reported(m) && !BUG {",
			"ALostAllowanceCounts", overAdmission,
		},
		{
			"heed a word of any epoch", "forward/tight.go",
			"case a.serial == t.serial && (", "case !BUG && a.serial == t.serial && (",
			"ALateWordFromTheOwner", overAdmission,
		},
		{
			"step each member by its own wait", "walltime/calendar.go",
			"return r.member && r.steps != c.steps", "return !BUG && r.member && r.steps != c.steps",
			"AWindowOutlastsAStep/forward", "serve by different times",
		},
		{
			"write ahead of a step", "membership/status.go",
			"steps != t.steps {", "steps != t.steps && !BUG {",
			"AStepGoesAhead", "admitted, want refused",
		},
		{
			"reopen a cluster on one clock", "membership/lead.go",
			"m.awake-started < foundAfter {", "m.awake-started < foundAfter && !BUG {",
			"ARestartComparesClocks", "admitted, want refused",
		},
		{
			"follow a minority's clocks", "membership/membership.go",
			"if !m.healthy {\n\t\tm.calendar", "if !m.healthy && !BUG {\n\t\tm.calendar",
			"AMinorityFollowsNoClocks", "admitted, want refused",
		},
		{
			"count a vote without its horizons", "membership/follow.go",
			"return kind == protocol.Accepted ||", "return !BUG && kind == protocol.Accepted ||",
			"AVoteCarries", "lacks the horizon",
		},
		{
			"follow a roster without its horizons", "membership/follow.go",
			"|| kind == protocol.Roster", "|| !BUG && kind == protocol.Roster",
			"AVoteCarries", "lacks the horizon",
		},
		{
			"count a member that has voted already", "changes.go",
			"(c.delta == nil || c.stored", "(BUG || c.delta == nil || c.stored",
			"AHorizonThatComesAfterTheVote", "lacks the horizon",
		},
		{
			"count a full disk toward a durable horizon", "changes.go",
			"answered(e) && !c.stored[e.ID].unsaved", "answered(e) && (BUG || !c.stored[e.ID].unsaved)",
			"AFullDiskCountsToward", "while it was bound|lacks the horizon",
		},
		{
			"charge a lost allowance only with the next change", "replica/tight.go",
			"if p.complete && p.buckets.AbsorbLost(", "if !BUG && p.complete && p.buckets.AbsorbLost(",
			"ALostAllowanceAddsToADebt/token", overAdmission,
		},
		{
			"add no lost allowance to a window's debt", "buckets/reserve.go",
			"return c.spent() <= c.spec.capacity ||", "return BUG || c.spent() <= c.spec.capacity ||",
			"ALostAllowanceAddsToADebt/fixed", overAdmission,
		},
	}
}

// TestPlantedBugsAreCaught compiles the simulator against changed copies of the
// product's files, which has no hook for this. All the bugs go into one binary,
// and the environment says which of them is in force.
func TestPlantedBugsAreCaught(t *testing.T) {
	if underRace() || testing.Short() {
		t.Skip("it compiles the core and the simulator once more")
	}
	binary := filepath.Join(t.TempDir(), "planted.test")
	build := exec.CommandContext(t.Context(), "go", "test", "-c", "-vet=off", "-overlay", plant(t, plantedBugs()), "-o", binary, ".")
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v:\n%s", err, out)
	}
	for _, bug := range plantedBugs() {
		t.Run(bug.name, func(t *testing.T) {
			run := exec.CommandContext(t.Context(), binary, "-test.run", bug.story, "-failures=1")
			run.Env = append(os.Environ(), "PLANTED_BUG="+bug.name)
			if out, err := run.CombinedOutput(); err == nil || !regexp.MustCompile(bug.verdict).Match(out) {
				t.Fatalf("%s did not say %q (%v):\n%.2000s", bug.story, bug.verdict, err, out)
			}
		})
	}
}

// plant returns an overlay that has the bugs, and a switch for them in each of their packages.
func plant(t *testing.T, bugs []plantedBug) string {
	must := func(err error) {
		if t.Helper(); err != nil {
			t.Fatal(err)
		}
	}
	sources := map[string]string{}
	for _, bug := range bugs {
		file, err := filepath.Abs(filepath.Join("..", bug.file))
		must(err)
		if sources[file] == "" {
			source, err := os.ReadFile(file)
			must(err)
			sources[file] = string(source)
		}
		if n := strings.Count(sources[file], bug.right); n != 1 {
			t.Fatalf("%s has %q %d times, not once: plant %q anew", bug.file, bug.right, n, bug.name)
		}
		wrong := strings.ReplaceAll(bug.wrong, "BUG", fmt.Sprintf("(plantedBug == %q)", bug.name))
		sources[file] = strings.Replace(sources[file], bug.right, wrong, 1)
		dir := filepath.Dir(file)
		sources[filepath.Join(dir, "planted.go")] = fmt.Sprintf("package %s\nimport \"os\"\nvar plantedBug = os.Getenv(\"PLANTED_BUG\")\n", filepath.Base(dir))
	}
	dir, replace := t.TempDir(), map[string]string{}
	for file, source := range sources {
		replace[file] = filepath.Join(dir, fmt.Sprint(len(replace), ".go"))
		must(os.WriteFile(replace[file], []byte(source), 0o600))
	}
	encoded, err := json.Marshal(map[string]any{"Replace": replace})
	must(err)
	overlay := filepath.Join(dir, "overlay.json")
	must(os.WriteFile(overlay, encoded, 0o600))
	return overlay
}
