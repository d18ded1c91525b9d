package project

import (
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

func readCargo(r *reader) {
	home := r.folder("CARGO_HOME", ".cargo")
	var configs []tree // in their order of precedence
	for _, path := range append(r.named(".cargo/config.toml", ".cargo/config"), home+"/config.toml", home+"/config") {
		configs = append(configs, r.toml(path))
	}
	get := func(path ...string) setting {
		s := r.env("CARGO_" + strings.ToUpper(strings.ReplaceAll(strings.Join(path, "_"), "-", "_")))
		for _, config := range configs {
			s = first(s, config.one(path...))
		}
		return s
	}
	r.proxy(get("http", "proxy"))

	const standard, maxReplacements = "crates-io", 8
	source := standard
	for i := 0; i < maxReplacements && get("source", source, "replace-with").value != ""; i++ {
		source = get("source", source, "replace-with").value
	}
	index := first(get("source", source, "registry"), get("source", source, "git"), get("registries", source, "index"))
	if source == standard {
		index = first(r.defaults(`(sparse\+https://[a-z.]+/)`, r.installed([]string{"cargo"}, r.folder("RUSTUP_HOME", ".rustup")+"/toolchains/*/bin/cargo", "bin/cargo"))...)
		if index.value == "" {
			r.noDefault("replace the source in .cargo/config.toml")
		}
	}
	r.cargoRegistry(home, index)

	for _, path := range r.named("Cargo.toml") {
		t := r.toml(path)
		for _, list := range []string{"dependencies", "dev-dependencies", "build-dependencies"} {
			for _, dependency := range slices.Concat(t.nodes(list, "*"), t.nodes("workspace", list, "*"), t.nodes("target", "*", list, "*"), t.nodes("patch", "*", "*")) {
				r.repository(dependency.one("git"))
				if name := dependency.one("registry").value; name != "" && name != standard {
					r.cargoRegistry(home, get("registries", name, "index"))
				}
			}
		}
	}
	for _, path := range r.named("Cargo.lock") {
		for _, s := range slices.Compact(r.readUpTo(path, maxLock).matches(cargoSource)) {
			// It names the standard registry by an old index in git, which is not fetched, so none of those counts.
			if strings.HasPrefix(s.value, "git+") {
				r.repository(s)
			} else if strings.HasPrefix(s.value, "sparse+") {
				r.cargoRegistry(home, s)
			}
		}
	}
}

var cargoSource = regexp.MustCompile(`\nsource = "([^"]+)"`)

// cargoRegistry allows an index, and the host of its downloads, which only the index knows.
func (r *reader) cargoRegistry(home string, index setting) {
	h, err := hostOf(index.value)
	if r.repository(index); err != nil || r.indexes[index.value] {
		return
	}
	r.indexes[index.value] = true
	cached, _ := filepath.Glob(filepath.Join(home, "registry/index", h.to.String()+"-*", "config.json")) // then there are none
	for _, path := range cached {
		downloads := r.json(path).one("dl")
		downloads.value, _, _ = strings.Cut(downloads.value, "/{")
		downloads.from = index.from
		r.allow(downloads)
	}
	if len(cached) == 0 && index.from == byDefault {
		r.draft.Flagf("the host of cargo's downloads is not known yet (run cargo fetch once, and this again)")
	} else if len(cached) == 0 {
		r.draft.Remarkf("the index at %s may keep its downloads on another host (run cargo fetch once, and this again)", h.to)
	}
}
