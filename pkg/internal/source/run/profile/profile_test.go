package profile

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/seamwall/seamwall/tests/where"
)

func TestBuiltInLoginsSetOnlyFilesThatAreCopied(t *testing.T) {
	if _, err := Tools(t.TempDir()); err != nil {
		t.Fatal(err)
	}
	for _, name := range []string{"claude", "codex", "gemini", "opencode", "copilot"} {
		a, err := FindAgent(t.TempDir(), name)
		if err != nil || len(a.Logins) == 0 {
			t.Fatal(name, err)
		}
		for _, l := range a.Logins {
			for file := range l.Set {
				if !slices.ContainsFunc(a.Settings, func(f File) bool { return f.File == file }) {
					t.Errorf("%s sets something in %s", name, file)
				}
			}
		}
	}
}

func TestSiteAddsToThem(t *testing.T) {
	where.Root(t)
	site := t.TempDir()
	find := func(name, content string, mode os.FileMode) (*Agent, error) {
		path := filepath.Join(site, "agents", name+".yaml")
		if os.MkdirAll(filepath.Dir(path), 0o755) != nil || os.WriteFile(path, []byte(content), mode) != nil || os.Chmod(path, mode) != nil {
			t.Fatal("cannot write", path)
		}
		return FindAgent(site, name)
	}
	if a, err := find("claude", "\ufeffshow: ~/team\r\n", 0o644); err != nil || !slices.Contains(a.Show, "~/team") || len(a.Logins) == 0 {
		t.Errorf("got %+v, %v", a, err)
	}
	if a, err := find("helper", "", 0o644); err != nil || a.Command != "helper" {
		t.Errorf("got %+v, %v", a, err)
	}
	for content, want := range map[string]string{
		"shwo: a": "field shwo not found", "show: team": "does not begin with", "settings: {file: ~/a, format: jsno}": `did you mean "json"`, "logins: {name: a}": "needs name, from and upstreams",
	} {
		if _, err := find("helper", content, 0o644); err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "helper.yaml") {
			t.Errorf("%s: got %v", content, err)
		}
	}
	if _, err := find("helper", "", 0o666); err == nil {
		t.Error("a file that anyone can write was taken")
	}
}
