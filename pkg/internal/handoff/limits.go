package handoff

import "time"

// DefaultQuota is how many marked files one task may have.
const DefaultQuota = 1 << 20

const (
	// What a task's start may spend on baselines.
	maxBaselineEntries = 50000
	maxBaselineBytes   = 16 << 20
	maxOriginalBytes   = 256 << 20 // of programs that have changed since the last start
	maxRepositories    = 32
	maxIncludeDepth    = 10   // as git's own
	maxIncludes        = 64   // of one config
	maxIncludeNames    = 4096 // on the node

	maxWalked = 4 << 20 // entries, in one walk of a folder
	maxHashed = 2 << 30 // keeps a huge sparse file from tying up the daemon
	maxListed = 10000   // files of one role, in a review
	maxShown  = 16 << 20
	maxKeys   = 16 // in an event

	maxJobs = 1 << 16 // that wait, for one task
	// How long a caller waits for the daemon to catch up with what tasks wrote.
	catchUp = 5 * time.Second
)
