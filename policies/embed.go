// Package policies holds the data that is compiled into Seamwall.
package policies

import "embed"

// FS holds schema.json, and each preset as presets/NAME@VERSION.txt.
//
//go:embed schema.json presets
var FS embed.FS
