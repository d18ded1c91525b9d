package project

import (
	"cmp"
	"errors"
	"regexp"
	"strings"

	"golang.org/x/mod/modfile"
	"golang.org/x/mod/module"
)

func readGo(r *reader) {
	files := []file{r.read(cmp.Or(r.Getenv("GOENV"), r.folder("XDG_CONFIG_HOME", ".config")+"/go/env"))}
	for _, path := range r.installed([]string{"go"}, "go.env", cmp.Or(r.Getenv("GOROOT"), r.system("/usr/local/go"))+"/go.env") {
		files = append(files, file{r.read(path).text, byDefault, true})
	}
	get := func(name string) setting {
		s := r.env(name)
		for _, f := range files {
			s = first(s, first(f.matches(regexp.MustCompile(`(?m)^`+name+`=(.*)`))...))
		}
		return s
	}
	proxies, private := get("GOPROXY"), first(get("GONOPROXY"), get("GOPRIVATE")).value
	if proxies.value == "" {
		r.noDefault("set GOPROXY")
	}
	// Direct after a proxy is only for what that lacks.
	list, allDirect := strings.FieldsFunc(proxies.value, func(c rune) bool { return c == ',' || c == '|' || c == ' ' }), false
	for i, entry := range list {
		if entry == "direct" || entry == "off" {
			allDirect = i == 0 && entry == "direct"
			break
		} else if !strings.Contains(entry, "://") {
			entry = "https://" + entry
		}
		r.allow(setting{entry, proxies.from, true})
	}
	// A company's proxy is asked for the checksum database too.
	if sums := get("GOSUMDB"); sums.value != "" && sums.value != "off" && (sums.from != byDefault || proxies.from == byDefault || allDirect) {
		words := strings.Fields(sums.value)
		name, _, _ := strings.Cut(words[0], "+")
		r.allow(setting{append(words[1:], "https://"+name)[0], sums.from, true})
	} else if sums.value != "" && sums.value != "off" {
		r.draft.Remarkf("Go's checksum database is taken to be served by your GOPROXY; if it is not, Go goes to %s", sums.value)
	}
	for _, path := range r.named("go.mod") {
		f := r.read(path)
		parsed, err := modfile.ParseLax("go.mod", []byte(f.text), nil)
		if problems := (modfile.ErrorList{}); errors.As(err, &problems) {
			r.malformed(f, "as a go.mod", problems[0].Pos.Line)
		}
		if err != nil {
			continue
		}
		var names []string
		for _, required := range parsed.Require {
			names = append(names, required.Mod.Path)
		}
		if whole, err := modfile.Parse("go.mod", []byte(f.text), nil); err == nil { // the lax reading skips these
			for _, replaced := range whole.Replace {
				if replaced.New.Version != "" {
					names = append(names, replaced.New.Path)
				}
			}
		}
		for _, name := range names {
			if allDirect || module.MatchPrefixPatterns(private, name) {
				r.allow(f.setting("https://" + name))
				r.repository(f.setting("https://" + name))
			}
		}
	}
}
