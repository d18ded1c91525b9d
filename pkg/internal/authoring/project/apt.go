package project

import (
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

var (
	usesApt     = regexp.MustCompile(`\bapt(-get)? +(-\S+ +)*(install|update|build-dep)\b`)
	aptLine     = regexp.MustCompile(`(?m)^\s*deb(?:-src)?\s+(?:\[[^\]]*\]\s*)?(\S+)`)
	aptURIs     = regexp.MustCompile(`(?mi)^URIs:(.*(?:\n[ \t].*)*)`)
	aptDisabled = regexp.MustCompile(`(?mi)^Enabled:\s*(no|false)`)
	aptProxy    = regexp.MustCompile(`(?mi)^[^/#\n]*\bProxy(?:::\S+)?\s+"([^"]*)"`)
	aptMirror   = regexp.MustCompile(`(?m)^(\w+://\S+)`)
)

// readApt takes this machine's sources, if the project installs packages.
func readApt(r *reader) {
	sources := r.named("sources.list", "*.sources", "sources.list.d/*.list")
	if slices.Contains(r.With, "apt") || len(r.named("debian/control", "Aptfile", "apt.txt")) > 0 ||
		slices.ContainsFunc(r.named("Dockerfile*", "*.Dockerfile", "Containerfile*", "Makefile", "*.sh"), func(path string) bool {
			content, _ := r.bytesOf(path, maxConfig) // it is only a sign
			return usesApt.Match(content)
		}) {
		sources = append(sources, r.installed(nil, r.system("/etc/apt/sources.list"), r.system("/etc/apt/sources.list.d/*.list"), r.system("/etc/apt/sources.list.d/*.sources"))...)
		for _, path := range r.installed(nil, r.system("/etc/apt/apt.conf"), r.system("/etc/apt/apt.conf.d/*")) {
			r.proxy(r.read(path).matches(aptProxy)...)
		}
	}
	for _, path := range sources {
		f := r.read(path)
		urls := f.matches(aptLine)
		for stanza := range strings.SplitSeq(f.text, "\n\n") {
			for _, s := range (file{stanza, f.name, f.own}).matches(aptURIs) {
				if !aptDisabled.MatchString(stanza) {
					urls = append(urls, s.words()...)
				}
			}
		}
		for _, s := range urls {
			if list, found := strings.CutPrefix(s.value, "mirror+file:"); found && s.own {
				r.allow(r.read(filepath.Join(r.Root, list)).matches(aptMirror)...)
			} else if !strings.HasPrefix(s.value, "cdrom:") {
				r.allow(s)
			}
		}
	}
}
