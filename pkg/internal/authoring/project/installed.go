package project

import (
	"path/filepath"
	"regexp"
	"slices"
)

// byDefault is where a setting is from if it is in the tool itself.
const byDefault = "its default"

// installed returns the files of a tool's own installation that match patterns: below
// the prefix of each of its programs on the PATH or, if absolute, as they are. None is the project's.
func (r *reader) installed(programs []string, patterns ...string) (paths []string) {
	prefixes := []string{}
	for _, dir := range filepath.SplitList(r.Getenv("PATH")) {
		for _, program := range programs {
			if target, err := filepath.EvalSymlinks(filepath.Join(dir, program)); err == nil && filepath.IsAbs(dir) && r.isOwn(dir) {
				prefixes = append(prefixes, filepath.Dir(filepath.Dir(target)))
			}
		}
	}
	for _, prefix := range append(prefixes, "") {
		for _, pattern := range patterns {
			if filepath.IsAbs(pattern) == (prefix == "") {
				found, _ := filepath.Glob(filepath.Join(prefix, pattern)) // a bad one finds nothing
				paths = append(paths, slices.DeleteFunc(found, func(path string) bool { return !r.isOwn(path) })...)
			}
		}
	}
	return paths
}

// defaults returns the groups of a pattern's first match in any of some files.
func (r *reader) defaults(pattern string, paths []string) (found []setting) {
	for _, path := range paths {
		content, _ := r.bytesOf(path, 2*maxLock) // another copy may do
		if match := regexp.MustCompile(pattern).FindSubmatch(content); match != nil {
			for _, group := range match[1:] {
				found = append(found, setting{string(group), byDefault, true})
			}
			break
		}
	}
	return found
}
