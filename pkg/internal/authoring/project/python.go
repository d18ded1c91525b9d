package project

import (
	"cmp"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"gopkg.in/ini.v1"
)

var (
	indexOption   = regexp.MustCompile(`(?m)^\s*(?:-i|--index-url)[\s=\\]*([^\s#]\S*)`)
	includeOption = regexp.MustCompile(`(?m)^\s*(?:-[rc]|--requirement|--constraint)[\s=]*(\S+)`)
	// Any other URL outside a comment is an extra index, a page of links or a requirement.
	requirementURL = regexp.MustCompile(`(?m)^(?:[^#\n]*?[\s=@]|-[a-z])??([a-z+]+://[^\s;]+)`)
	namedIndex     = regexp.MustCompile(`^[\w.-]+=`)
)

func readPython(r *reader) {
	before := len(r.hosts)
	index := r.pipIndex()
	lists := r.named("requirements*.txt", "requirements*.in", "*-requirements.txt", "constraints*.txt", "requirements/*.txt", "requirements/*.in")
	for _, path := range lists {
		f := r.read(path)
		for _, s := range f.matches(includeOption) {
			if !strings.Contains(s.value, "://") && !slices.Contains(lists, relativeTo(filepath.Dir(path), s.value)) {
				r.draft.Flagf("%s includes %.100q, which is not read for indexes", s.from, s.value)
			}
		}
		index = first(append(f.matches(indexOption), index)...)
		r.requirements(f.matches(requirementURL)...)
	}
	replaced := r.readUV()
	for _, path := range r.named("pyproject.toml", "Pipfile") {
		t := r.toml(path)
		for _, source := range slices.Concat(t.nodes("tool", "poetry", "source"), t.nodes("tool", "pdm", "source"), t.nodes("source")) {
			r.allow(source.one("url"))
		}
		r.requirements(slices.Concat(t.all("tool", "uv", "sources", "*", "git"), t.all("tool", "uv", "sources", "*", "url"),
			t.all("tool", "poetry", "dependencies", "*", "git"), t.all("tool", "poetry", "dependencies", "*", "url"), t.all("packages", "*", "git"))...)
		for _, s := range slices.Concat(t.all("project", "dependencies"), t.all("project", "optional-dependencies", "*"), t.all("dependency-groups", "*")) {
			r.requirements(file{s.value, s.from, s.own}.matches(requirementURL)...)
		}
	}
	r.scan("registry|url|git|index", nil, "uv.lock", "poetry.lock", "pdm.lock", "pylock*.toml", "Pipfile.lock")

	standard := r.defaults(`\nPyPI = PackageIndex\(\s*["']([^"']+)["'],\s*file_storage_domain=["']([^"']+)`, r.installed([]string{"pip", "pip3", "python3"},
		"lib/python3*/*-packages/pip/_internal/models/index.py", r.system("/usr/lib*/python3*/*-packages/pip/_internal/models/index.py"),
		r.folder("PYENV_ROOT", ".pyenv")+"/versions/*/lib/python3*/site-packages/pip/_internal/models/index.py"))
	if r.allow(index); len(standard) == 0 {
		if len(r.hosts) == before || index.value == "" && !replaced && len(r.named("*.lock", "pylock*.toml")) == 0 {
			r.noDefault("set index-url in pip.conf")
		}
		return
	}
	// The default index keeps its files on another host.
	usual, _ := hostOf(standard[0].value)
	if index.value == "" && !replaced || slices.ContainsFunc(r.hosts[before:], func(h host) bool { return h.to == usual.to }) {
		standard[1].value = "https://" + standard[1].value
		r.allow(standard...)
	}
}

func (r *reader) requirements(urls ...setting) {
	for _, s := range urls {
		if strings.HasPrefix(s.value, "git") || strings.HasPrefix(s.value, "ssh:") {
			r.repository(s)
		} else {
			r.allow(s)
		}
	}
}

func (r *reader) pipConfigs() (configs []tree) {
	for _, path := range slices.Concat([]string{r.Getenv("PIP_CONFIG_FILE")}, r.named("pip.conf"), []string{
		cmp.Or(r.Getenv("VIRTUAL_ENV"), r.Dir+"/.venv") + "/pip.conf", r.folder("XDG_CONFIG_HOME", ".config") + "/pip/pip.conf",
		r.home + "/.pip/pip.conf", r.system("/etc/pip.conf"), r.system("/etc/xdg/pip/pip.conf"),
	}) {
		configs = append(configs, r.ini(path, ini.LoadOptions{AllowPythonMultilineValues: true}))
	}
	return configs
}

// pipIndex returns the main index, and allows the others.
func (r *reader) pipIndex() (index setting) {
	values := map[string]setting{}
	for _, key := range []string{"index-url", "extra-index-url", "find-links", "proxy"} {
		values[key] = r.env("PIP_" + strings.ToUpper(strings.ReplaceAll(key, "-", "_")))
	}
	configs := r.pipConfigs()
	for _, section := range []string{"install", "global"} {
		for _, config := range configs {
			for key := range values {
				values[key] = first(values[key], config.one(section, key))
			}
		}
	}
	r.allow(slices.Concat(values["extra-index-url"].words(), values["find-links"].words())...)
	r.proxy(values["proxy"])
	return values["index-url"]
}

// readUV reports whether uv has another index in place of its default.
func (r *reader) readUV() (replaced bool) {
	var configs []tree
	for _, path := range r.named("uv.toml") {
		configs = append(configs, r.toml(path))
	}
	for _, path := range r.named("pyproject.toml") {
		configs = append(configs, r.toml(path).nodes("tool", "uv")...)
	}
	for _, path := range []string{r.Getenv("UV_CONFIG_FILE"), r.folder("XDG_CONFIG_HOME", ".config") + "/uv/uv.toml", r.system("/etc/uv/uv.toml")} {
		configs = append(configs, r.toml(path))
	}
	index := r.env("UV_DEFAULT_INDEX", "UV_INDEX_URL")
	for _, s := range slices.Concat(r.env("UV_INDEX").words(), r.env("UV_EXTRA_INDEX_URL").words(), r.env("UV_FIND_LINKS").words()) {
		s.value = namedIndex.ReplaceAllString(s.value, "")
		r.allow(s)
	}
	for _, config := range configs {
		for _, listed := range config.nodes("index") {
			if r.allow(listed.one("url")); listed.isTrue("default") {
				replaced = true
			}
		}
		index = first(index, config.one("index-url"), config.one("pip", "index-url"))
		r.allow(slices.Concat(config.all("extra-index-url"), config.all("find-links"), config.all("pip", "extra-index-url"))...)
	}
	index.value = namedIndex.ReplaceAllString(index.value, "")
	r.allow(index)
	return replaced || index.value != ""
}
