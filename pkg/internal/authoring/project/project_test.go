package project

import (
	"archive/zip"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/seamwall/seamwall/pkg/internal/authoring/draft"
)

type files = map[string]string

// installations stand for each tool's own files, in their real form.
var installations = files{
	"/usr/bin/npm": "", "/usr/bin/go": "", "/usr/bin/python3": "", "/usr/bin/mvn": "", "/usr/bin/cargo": "\x00sparse+https://cargo.default.test/\x00",
	"/usr/node_modules/@npmcli/config/lib/definitions/definitions.js": "  registry: new Definition('registry', {\n    default: 'https://npm.default.test/',",
	"/usr/lib/python3/dist-packages/pip/_internal/models/index.py":    "\nPyPI = PackageIndex(\"https://pip.default.test/\", file_storage_domain=\"files.default.test\")",
	"/usr/go.env": "GOPROXY=https://go.default.test,direct\nGOSUMDB=sum.default.test\n",
}

// machine writes files: below the root if absolute, the home folder after ~, and else the project. A name after $ is a variable.
func machine(t testing.TB, sets ...files) Options {
	root := t.TempDir()
	env := files{"HOME": root + "/home", "PATH": root + "/usr/bin"}
	must := func(errs ...error) {
		if err := errors.Join(errs...); err != nil {
			t.Fatal(err)
		}
	}
	must(os.MkdirAll(root+"/work", 0o755), os.MkdirAll(root+"/usr/lib", 0o755))
	for _, set := range sets {
		for name, content := range set {
			if name[0] == '$' {
				env[name[1:]] = content
				continue
			}
			path := root + relativeTo("/work", strings.Replace(name, "~", "/home", 1))
			must(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(content), 0o755))
		}
	}
	jar, err := os.Create(root + "/usr/lib/maven-model-builder-3.jar")
	must(err)
	archive := zip.NewWriter(jar)
	pom, _ := archive.Create("org/apache/maven/model/pom-4.0.0.xml")
	_, err = pom.Write([]byte("<project><repositories><repository><id>central</id><url>https://maven.default.test/2</url></repository></repositories></project>"))
	must(err, archive.Close(), jar.Close())
	return Options{Dir: root + "/work", Root: root, Lookup: LookUpNone, Getenv: func(name string) string { return env[name] }}
}

// read returns each host with its port, and all that would be printed.
func read(t testing.TB, opts Options) (hosts []string, d *draft.Draft, printed string) {
	d = new(draft.Draft)
	if err := Read(t.Context(), opts, d); err != nil {
		t.Fatal(err)
	}
	written, p, err := d.Render()
	if err != nil {
		t.Fatal(err)
	}
	for _, rule := range p.Spec.Egress.Allow {
		for _, to := range rule.To {
			hosts = append(hosts, strings.TrimSuffix(fmt.Sprint(to, rule.Ports), " []"))
		}
		if rule.Preset != "" {
			hosts = append(hosts, rule.Preset)
		}
	}
	for _, proxy := range p.Spec.Egress.Proxies {
		hosts = append(hosts, "proxy "+proxy.String())
	}
	slices.Sort(hosts)
	return slices.Compact(hosts), d, string(written) + strings.Join(d.Remarks, "\n")
}

var projects = []struct {
	files files
	want  string
}{
	{files{"package.json": "{}", "go.mod": "module m", "requirements.txt": "x", "pom.xml": "<project/>"},
		"files.default.test, go.default.test, maven.default.test, npm.default.test, pip.default.test, sum.default.test"},
	{files{
		"package.json": `{"dependencies": {"a": "^1", "b": "github:o/r", "c": "file:../c", "d": "git+ssh://git@git.test:o/r.git"}, "homepage": "https://home.test"}`,
		".npmrc":       "\ufeffregistry = \"https://u:hunter2@mirror.test:8443/npm/\" ; ours\r\n//mirror.test/:_authToken=hunter2\r\n",
		"~/.npmrc":     "registry=https://overridden.test/\n@corp:registry=https://scope.test/\nhttps-proxy=http://u:hunter2@proxy.test:3128",
		"package-lock.json": `{"packages": {"a": {"resolved": "https://npm.default.test/a.tgz", "funding": {"url": "https://fund.test"}},` +
			`"b": {"resolved": "https://tar.test/@s/b.tgz?token=hunter2"}}}`,
		"node_modules/x/.npmrc": "registry=https://theirs.test",
	}, "git.test [22], github@1, mirror.test [8443], proxy proxy.test:3128, scope.test, tar.test"},
	{files{"web/yarn.lock": "a@1:\n  resolved \"https://yarn.test/a.tgz#1\"\n", "web/.yarnrc.yml": "npmRegistryServer: 'https://berry.test'"}, "berry.test, yarn.test"},
	{files{
		"requirements.txt":       "# https://comment.test\n--extra-index-url=https://extra.test/simple\na @ git+https://hunter2@git.test/a.git@v1\nb==1 # https://comment.test\n",
		"~/.config/pip/pip.conf": "[global]\nindex_url: https://u:hunter2@mirror.test/simple\nfind-links =\n  https://one.test\n  /srv/wheels\n", "/etc/pip.conf": "[global]\nindex-url = https://overridden.test",
	}, "extra.test, git.test, mirror.test, one.test"},
	{files{
		"pyproject.toml": "[project]\nurls = {home = 'https://home.test'}\n[[tool.uv.index]]\nurl = 'https://uv.test/simple'\ndefault = true\n",
		"uv.lock":        "source = { registry = \"https://uv.test/simple\" }\nwheels = [{ url = \"https://blobs.test/a.whl\" }]\n", "$UV_INDEX": "more=https://more.test",
	}, "blobs.test, more.test, uv.test"},
	{files{
		"go.mod": "module m\nrequire (\n\tgit.corp.test/a v1.0.0\n\tpublic.test/b v1.0.0\n)\n", "~/.config/go/env": "GOPRIVATE=*.corp.test\nGOPROXY=https://overridden.test\n",
		"$GOPROXY": "https://u:hunter2@athens.test,direct", "~/.gitconfig": "[url \"ssh://git@git.corp.test:2222/\"]\n\tinsteadOf = https://git.corp.test/\n",
	}, "athens.test, git.corp.test, git.corp.test [2222]"},
	{files{
		"go.mod": "module m\nreplace a.test/a => fork.corp.test/a v1.0.0\nreplace a.test/b => ../b\n", "$GOPRIVATE": "*.corp.test", "$GOPROXY": "off",
		".git/config": "[remote \"o\"]\nurl = work:a/b", "~/.ssh/config": "Include conf.d/*", "~/.ssh/conf.d/a": "Host work\nHostName ssh.test\nPort 443",
	}, "fork.corp.test, ssh.test"},
	{files{"Cargo.toml": "[dependencies]\na = '1'", "~/.cargo/registry/index/cargo.default.test-1/config.json": `{"dl": "https://dl.default.test/{crate}"}`}, "cargo.default.test, dl.default.test"},
	{files{
		"Cargo.toml": "[dependencies]\na = {version = '1', registry = 'corp'}\nb = {git = 'https://git.test/b'}", "Cargo.lock": "[[package]]\nsource = \"registry+https://old.test/index\"\n",
		"~/.cargo/config.toml": "[source.crates-io]\nreplace-with = 'm'\n[source.m]\nregistry = 'sparse+https://mirror.test/'\n[registries]\ncorp = {index = 'sparse+https://corp.test/', token = 'hunter2'}\nother = {index = 'https://unused.test'}",
	}, "corp.test, git.test, mirror.test"},
	{files{
		"pom.xml": `<?xml version="1.0" encoding="ISO-8859-1"?><project xmlns="http://maven.test/POM"><url>https://home.test</url><name>` + "\xe9" + `</name><properties><r>https://own.test</r></properties>` +
			`<repositories><repository><id>a</id><url>https://mirrored.test</url></repository><repository><id>own</id><url>${r}/x</url></repository></repositories></project>`,
		"~/.m2/settings.xml": "<settings><servers><server><password>hunter2</password></server></servers><mirrors><mirror><mirrorOf>*,!own</mirrorOf><url> https://nexus.test/m </url></mirror></mirrors>" +
			"<proxies><proxy><host>proxy.test</host><port>3128</port></proxy><proxy><active>false</active><host>idle.test</host></proxy></proxies></settings>",
	}, "nexus.test, own.test, proxy proxy.test:3128"},
	{files{
		"Dockerfile": "RUN apt-get -y install x", "/etc/apt/sources.list": "deb [arch=amd64 trusted=yes] http://u:hunter2@apt.test/d s main\n# deb http://comment.test s\n",
		"/etc/apt/sources.list.d/a.sources": "Types: deb\nURIs: https://one.test mirror+file:/etc/apt/m\n\nURIs: https://off.test\nEnabled: no\n", "/etc/apt/m": "https://listed.test/d\n",
		"/etc/apt/apt.conf.d/p": "Acquire::http::Proxy \"http://cache.test:3142\";\n// Acquire::http::Proxy \"http://old.test\";",
	}, "apt.test [80], listed.test, one.test, proxy cache.test:3142"},
	{files{"/etc/apt/sources.list": "deb http://apt.test/d s main", "$HTTPS_PROXY": "u:hunter2@192.0.2.1:8080"}, "proxy 192.0.2.1:8080"},
	{files{
		".git": "gitdir: ../main/worktrees/w\n", "/main/worktrees/w/commondir": "../..\n", "~/.ssh/config": "Host work\n  HostName git.test\n  Port 2222\nHost *\n  Port 22\n",
		"/main/config": "[remote \"a\"]\nurl = git@work:o/r.git\npushurl = https://x:hunter2@push.test/r\n[remote \"b\"]\nurl = ../local\n", ".gitmodules": "[submodule \"s\"]\nurl = git://sub.test/s\n",
	}, "git.test [2222], push.test, sub.test [9418]"},
}

func TestProjects(t *testing.T) {
	for _, p := range projects {
		if hosts, d, printed := read(t, machine(t, installations, p.files)); strings.Join(hosts, ", ") != p.want || len(d.Findings) > 0 || strings.Contains(printed, "hunter2") {
			t.Errorf("want %s, got %q:\n%s", p.want, hosts, printed)
		}
	}
}

func TestFaultsAreNamedAndRepeatNoSecret(t *testing.T) {
	for want, project := range map[string]files{
		"not valid TOML, at line 2":  {"pyproject.toml": "[a]\nhunter2 hunter2"},
		"not valid JSON, at line 2":  {"package.json": "{\nhunter2"},
		"not valid XML":              {"pom.xml": "<a><hunter2></a>"},
		"not valid as a go.mod":      {"go.mod": "require hunter2"},
		"over the limit of 1 MiB":    {".npmrc": strings.Repeat("hunter2\n", 1<<18)},
		"not expanded":               {".npmrc": "registry=https://${SECRET}.test/", "$SECRET": "hunter2"},
		"can be read for certain":    {".npmrc": "registry=https://hunter2/more@mirror.test/"},
		"plain HTTP":                 {"$all_proxy": "socks5://hunter2@proxy.test:1080"},
		"node's credentials":         {".npmrc": "registry=http://169.254.169.254/"},
		"its default was not found":  {"package.json": "{}", "$PATH": "/nonexistent"},
		"downloads is not known yet": {"Cargo.toml": ""},
	} {
		if _, _, printed := read(t, machine(t, installations, project)); !strings.Contains(printed, want) || strings.Contains(printed, "hunter2") {
			t.Errorf("want %q in\n%s", want, printed)
		}
	}
}

func TestAProjectCannotLeadTheReaderOn(t *testing.T) {
	opts := machine(t, installations, files{"/secret": "registry=https://hunter2.test"})
	if err := errors.Join(os.Symlink("../secret", opts.Dir+"/.npmrc"), syscall.Mkfifo(opts.Dir+"/package.json", 0o644)); err != nil {
		t.Fatal(err)
	}
	if hosts, d, printed := read(t, opts); len(d.Findings) != 2 || !slices.Equal(hosts, []string{"npm.default.test"}) {
		t.Error(printed)
	}
}

func TestInsideNamesArePrivate(t *testing.T) {
	for name, want := range map[string]bool{"nexus": true, "nexus.corp": true, "m.corp.internal": true, "m.example.com": false, "o.github.io": false} {
		if isInside(name) != want {
			t.Errorf("%s is not %v", name, want)
		}
	}
}

func FuzzHostOf(f *testing.F) {
	f.Add("https", "p@ss", "host.test:8443/@s/x")
	f.Fuzz(func(t *testing.T, scheme, password, rest string) {
		if strings.ContainsAny(scheme+password, "/?#") || strings.Contains(rest, "unter2") {
			return
		}
		if h, err := hostOf(scheme + "://user:" + password + "hunter2@" + rest); strings.Contains(fmt.Sprint(h.to, err), "hunter2") && !strings.Contains(strings.ToLower(rest), "unter2") {
			t.Fatal(h, err)
		}
	})
}

func FuzzProject(f *testing.F) {
	var names []string
	for _, p := range projects {
		for name := range p.files {
			names = append(names, name)
		}
	}
	names = slices.Compact(slices.Sorted(slices.Values(names)))
	for _, p := range projects {
		for name, content := range p.files {
			f.Add(uint8(slices.Index(names, name)), content)
		}
	}
	f.Fuzz(func(t *testing.T, name uint8, content string) {
		opts := machine(t, files{names[int(name)%len(names)]: content})
		opts.With = Tools()
		if _, _, printed := read(t, opts); strings.Contains(printed, "\x1b") {
			t.Fatal(printed)
		}
	})
}

func TestAPasswordIsNotTakenForAHost(t *testing.T) {
	for _, url := range []string{"https://u:p@hunter2", "https://u:p@hunter2.pw#1@a.test/s", "https://u:p@hunter2.pw/1@a.test"} {
		if h, err := hostOf(url); err == nil {
			t.Errorf("%s gave %v", url, h.to)
		}
	}
}
