// Package policies holds the data that is compiled into Seamwall.
package policies

import "embed"

// FS holds schema.json, each preset as presets/NAME@VERSION.txt, the catalogue of files
// that run as catalogue/*.yaml, and what run's sandbox gives to tools/*.yaml and agents/NAME.yaml.
//
//go:embed schema.json presets catalogue tools agents
var FS embed.FS
