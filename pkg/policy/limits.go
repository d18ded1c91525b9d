package policy

import "github.com/seamwall/seamwall/pkg/internal/yamlfile"

// Limits on one file. They keep the work on any input within a second and 256 MiB.
const (
	MaxFileSize     = yamlfile.MaxSize
	MaxDestinations = 50_000
	MaxSockets      = 64
	MaxHosts        = 250 // that have request rules or a credential

	maxPortsPerRule = 256
	maxResolvers    = 16
	maxProxies      = 16
	maxCredentials  = 16
	maxRequestRules = 256
)
