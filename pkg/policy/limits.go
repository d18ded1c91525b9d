package policy

// Limits on one file. They keep the work on any input within a second and 256 MiB.
const (
	maxSockets = 64

	MaxFileSize     = 4 << 20
	MaxDestinations = 50_000

	maxDepth        = 32
	maxValues       = 300_000 // list items and keys, as written
	maxExpanded     = 800_000 // nodes, with each alias counted as what it stands for
	maxPortsPerRule = 256
	maxResolvers    = 16
	maxProxies      = 16
	maxProblems     = 20 // errors reported, and likewise warnings
)
