// Package version says which build of Seamwall this is.
package version

import "runtime/debug"

// String returns the module's version, which Go derives from the commit.
func String() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return "devel"
}
