//go:build agents

package agents

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"crypto/sha1"
	"crypto/sha256"
	"fmt"
	"net/http"
	"strings"

	"github.com/seamwall/seamwall/tests/bed"
	h "github.com/seamwall/seamwall/tests/harness"
)

// The registry has one package for each language, and wants a login for everything.
const (
	registry    = "registry.ok.test"
	registryKey = "registry-" + madeUp
)

func tarball(files map[string]string) string {
	var out bytes.Buffer
	packed := gzip.NewWriter(&out)
	archive := tar.NewWriter(packed)
	for name, content := range files {
		_ = archive.WriteHeader(&tar.Header{Name: name, Mode: 0o755, Size: int64(len(content))})
		_, _ = archive.Write([]byte(content))
	}
	_, _ = archive.Close(), packed.Close()
	return out.String()
}

func zipped(files map[string]string) string {
	var out bytes.Buffer
	archive := zip.NewWriter(&out)
	for name, content := range files {
		w, _ := archive.Create(name)
		_, _ = w.Write([]byte(content))
	}
	_ = archive.Close()
	return out.String()
}

func packages() map[string]string {
	const base, module = "https://" + registry, "module corp.test/dep\ngo 1.20\n"
	const pom = `<project><modelVersion>4.0.0</modelVersion><groupId>corp</groupId><artifactId>dep</artifactId><version>1</version><packaging>pom</packaging></project>`
	npm := tarball(map[string]string{
		"package/package.json": `{"name": "dep", "version": "1.0.0", "bin": {"dep": "cli.js"}}`, "package/index.js": `module.exports = "dep works"`,
		"package/cli.js": "#!/usr/bin/env node\nconsole.log(require('./index.js'))",
	})
	crate := tarball(map[string]string{
		"dep-1.0.0/Cargo.toml": "[package]\nname = \"dep\"\nversion = \"1.0.0\"\nedition = \"2021\"\n", "dep-1.0.0/src/main.rs": `fn main() { println!("dep works") }`,
	})
	return map[string]string{
		"/npm/dep": fmt.Sprintf(`{"name": "dep", "dist-tags": {"latest": "1.0.0"}, "time": {"1.0.0": "2020-01-01T00:00:00Z"}, "versions": {"1.0.0": {"name": "dep", "version": "1.0.0", "bin": {"dep": "cli.js"},
			"dist": {"tarball": "%s/npm/dep/-/dep-1.0.0.tgz", "shasum": "%x"}}}}`, base, sha1.Sum([]byte(npm))),
		"/npm/dep/-/dep-1.0.0.tgz": npm,
		"/python/simple/dep/":      `<!DOCTYPE html><a href="../../files/dep-1.0-py3-none-any.whl">dep-1.0-py3-none-any.whl</a>`,
		"/python/files/dep-1.0-py3-none-any.whl": zipped(map[string]string{
			"dep.py": "def main(): print('dep works')", "dep-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: dep\nVersion: 1.0\n", "dep-1.0.dist-info/RECORD": "",
			"dep-1.0.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n", "dep-1.0.dist-info/entry_points.txt": "[console_scripts]\ndep = dep:main\n",
		}),
		"/go/corp.test/dep/@v/list": "v1.0.0\n", "/go/corp.test/dep/@v/v1.0.0.info": `{"Version": "v1.0.0"}`, "/go/corp.test/dep/@v/v1.0.0.mod": module,
		"/go/corp.test/dep/@v/v1.0.0.zip": zipped(map[string]string{"corp.test/dep@v1.0.0/go.mod": module, "corp.test/dep@v1.0.0/main.go": `package main; func main() { println("dep works") }`}),
		"/cargo/index/config.json":        `{"dl": "` + base + `/cargo/files", "auth-required": true}`,
		"/cargo/index/3/d/dep":            fmt.Sprintf(`{"name": "dep", "vers": "1.0.0", "deps": [], "features": {}, "cksum": "%x", "yanked": false}`, sha256.Sum256([]byte(crate))),
		"/cargo/files/dep/1.0.0/download": crate,
		"/maven/corp/dep/1/dep-1.pom":     pom, "/maven/corp/dep/1/dep-1.pom.sha1": fmt.Sprintf("%x", sha1.Sum([]byte(pom))),
	}
}

func serveRegistries() error {
	files := packages()
	h.Bed.DNS.Point(registry, bed.V4.OK, bed.V6.OK)
	h.Bed.Web.HandleFunc(registry+"/", func(w http.ResponseWriter, r *http.Request) {
		user, password, _ := r.BasicAuth()
		content, found := files[r.URL.Path]
		switch {
		case strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ") != registryKey && (user != "dev" || password != registryKey):
			w.Header().Set("WWW-Authenticate", `Basic realm="packages"`)
			w.WriteHeader(http.StatusUnauthorized)
		case r.Method != http.MethodGet && r.Method != http.MethodHead:
			fmt.Fprint(w, "published")
		case !found:
			w.WriteHeader(http.StatusNotFound)
		default:
			w.Header().Set("Content-Type", map[byte]string{'{': "application/json", '<': "text/html"}[content[0]])
			w.Header().Set("Content-Length", fmt.Sprint(len(content)))
			fmt.Fprint(w, content)
		}
	})
	return nil
}
