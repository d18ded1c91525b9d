// Package version says which build of Seamwall this is.
package version

import "runtime/debug"

// release is set by the linker for a package.
var release string

// String returns that of the package, or else the module's, which Go derives from the commit.
func String() string {
	if release != "" {
		return release
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return "devel"
}
