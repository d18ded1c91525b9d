package formats

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/seamwall/seamwall/pkg/internal/text"
)

var keys = Keys{
	{Glob: "core.fsmonitor", Unless: regexp.MustCompile("^true$")}, {Glob: "filter.*.clean"},
	{Glob: "hooks.*"}, {Glob: "*Command"}, {Glob: "mcp_servers.*"}, {Glob: "exec"},
}

func gained(t *testing.T, format, baseline, content string) []Entry {
	t.Helper()
	before, err1 := ByName[format].Entries([]byte(baseline), keys)
	now, err2 := ByName[format].Entries([]byte(content), keys)
	if err := errors.Join(err1, err2); err != nil {
		t.Fatal(err)
	}
	return Gained(now, before)
}

func TestGainedAndTakenOut(t *testing.T) {
	for name, c := range map[string]struct{ format, baseline, content, gained, without string }{
		"git, new":      {"git", "", "[core]\r\n\tFSMonitor = \"a\\\r\nb\" # c\r\n\tbare\r\n", "[{core.fsmonitor ab}]", "[core]\r\n\tbare\r\n"},
		"git, in line":  {"git", "", "[core] fsmonitor=a\nbare", "[{core.fsmonitor a}]", "[core]\nbare"},
		"git, harmless": {"git", "", "[core]\nfsmonitor\n[user]\nname=a", "[]", ""},
		"git, kept":     {"git", "[filter \"a\"]\nclean=x", "[FILTER.A]\nclean = \"x\"\n[user]\nname=a", "[]", ""},
		"git, changed":  {"git", "[filter \"a/\\\"\"]\nclean=x", "[filter \"a/\\\"\"]\nclean=y\n", `[{filter.a/".clean y}]`, "[filter \"a/\\\"\"]\n\n[filter \"a/\\\"\"]\n\tclean = \"x\"\n"},

		"json, empty":     {"json", "", "\ufeff // nothing yet", "[]", ""},
		"json, new":       {"json", "", "{\n // mine\n \"a\": 1,\n \"init\\u0043ommand\": [\"x\"],\n}", `[{initCommand ["x"]}]`, "{\n // mine\n \"a\": 1\n}\n"},
		"json, last":      {"json", "", `{"a":1,"aCommand":"x"}`, `[{aCommand "x"}]`, "{\"a\":1}\n"},
		"json, dotted":    {"json", "", `{"hooks.Stop": "x"}`, `[{hooks.Stop "x"}]`, "{}\n"},
		"json, repeated":  {"json", `{"aCommand":"x"}`, `{"aCommand":"y","aCommand":"x"}`, `[{aCommand "y"}]`, "{\"aCommand\":\"x\",\"aCommand\":\"x\"}\n"},
		"json, reordered": {"json", `{"hooks":{"a":[{"x":1,"y":2},{"z":3}]}}`, `{"hooks": {"a": [{"z": 3}, {"y": 2, "\u0078": 1}]}}`, "[]", ""},
		"json, arguments": {"json", `{"aCommand":["rm","-i"]}`, `{"aCommand":["rm"]}`, `[{aCommand ["rm"]}]`, "{\"aCommand\":[\"rm\",\"-i\"]}\n"},
		"json, item":      {"json", `{"hooks":{"a":[{"x":1}]}}`, `{"hooks":{"a":[{"x":2}]}}`, `[{hooks.a {"x":2}}]`, "{\"hooks\":{\"a\":[{\"x\":1}]}}\n"},

		"toml, table":  {"toml", "", "n = 1\n[mcp_servers.a]\ncommand = 'x'", `[{mcp_servers.a {"command":"x"}}]`, "n = 1\n"},
		"toml, inline": {"toml", "[mcp_servers.a]\ncommand = 'x'", "\ufeffmcp_servers = {\"a\" = {command = \"x\"}}\r\n", "[]", ""},
		"toml, changed": {"toml", "# mine\nz = 1\naCommand = [\n 'x', # why\n]\n[b]\nc = 1", "\ufeff# mine\nz = 2\naCommand = 'y'\n\n[b] # too\nc = 1\n", `[{aCommand "y"}]`,
			"\ufeff# mine\nz = 2\naCommand = [\n 'x', # why\n]\n\n[b] # too\nc = 1\n"},
		"toml, within": {"toml", "[mcp_servers.a]\nx = 1\ny = 2\nz = 3\n[mcp_servers.a.env]\nE = 'f'\n", "[mcp_servers.a]\nx = 1\n# kept\nz = 4\nw = 5\n[c]\nd = 1", `[{mcp_servers.a {"w":5,"x":1,"z":4}}]`,
			"[mcp_servers.a]\nx = 1\ny = 2\n# kept\nz = 3\n[c]\nd = 1\n\n[mcp_servers.a.env]\nE = 'f'\n"},
		"toml, items":    {"toml", "[[hooks.a]]\nx = 1 # mine\n", "[[hooks.a]]\nx = 2\n[[hooks.a]]\nx = 1 # mine\n", `[{hooks.a {"x":2}}]`, "[[hooks.a]]\nx = 1 # mine\n"},
		"json, comments": {"json", "", "{\n \"a\": 1, // of a\n \"aCommand\": \"x\",\n \"b\": 2\n}\n", `[{aCommand "x"}]`, "{\n \"a\": 1, // of a\n \"b\": 2\n}\n"},
		"ini":            {"ini", "aCommand=x", "# a\raCommand = y\r\nb=1\n", "[{aCommand y}]", "# a\raCommand=x\nb=1\n"},
		"words":          {"words", "", "pick a\n  exec\tx y\r\n", "[{exec x y}]", "pick a\n"},
	} {
		t.Run(name, func(t *testing.T) {
			entries := gained(t, c.format, c.baseline, c.content)
			if got := fmt.Sprint(entries); got != c.gained {
				t.Fatalf("it gained %s", got)
			}
			if entries == nil {
				return
			}
			without, err := ByName[c.format].Without([]byte(c.content), keys, entries, []byte(c.baseline))
			if err != nil || string(without) != c.without {
				t.Errorf("without that it is %q, %v", without, err)
			}
		})
	}
}

func TestWhatCannotBeJudged(t *testing.T) {
	for _, c := range []struct {
		format, content, want string
		syntax                bool
	}{
		{"git", "[core\n", "line 1 is not", true},
		{"git", "\x7fELF\x00", "not text", true},
		{"git", "[core]\na=\x00", "not text", false},
		{"git", strings.Repeat("\n", MaxSize+1), "1 MiB", false},
		{"git", "[a]\nb=\"" + strings.Repeat("x", MaxSize), "1 MiB", false},
		{"git", "[a \"" + strings.Repeat("x", MaxSize/2) + "\"]" + strings.Repeat("b\n", 1000), "a key is over", false},
		{"git", "[a]" + strings.Repeat("b\n", 2*maxValues), "values", false},
		{"json", `{"a": 1 "aCommand": "x"}`, "not valid JSON: line 1", false},
		{"json", "\xff\xfe{\x00}\x00", "not text", false},
		{"json", strings.Repeat("[", MaxSize), "values", false},
		{"json", strings.Repeat("[", 100) + strings.Repeat("]", 100), "nested", false},
		{"json", "[" + strings.Repeat("1,", 2*maxValues) + "1]", "values", false},
		{"json", "{ // a\r\"aCommand\": 1\n}", "read differently", false},
		{"json", "// a\u2028{\"aCommand\": 1}", "in line comment", false},
		{"toml", "a = ", "not valid TOML", false},
		{"toml", "a = " + strings.Repeat("[", MaxSize/2), "values", false},
		{"toml", "a" + strings.Repeat(".a", MaxSize/4) + "=1", "values", false},
	} {
		_, err := ByName[c.format].Entries([]byte(c.content), keys)
		if err == nil || !strings.Contains(err.Error(), c.want) || errors.As(err, new(*SyntaxError)) != c.syntax {
			t.Errorf("%s %.20q: got %v", c.format, c.content, err)
		}
	}
}

func TestGlobs(t *testing.T) {
	for glob, cases := range map[string][2]string{"a.b": {"a.b", "a.bc"}, "a.*.c": {"a.x/y.z.c", "a.c"}, "*b*b": {"abab", "ab"}, "a*": {"a", "ba"}} {
		if !text.MatchGlob(glob, cases[0]) || text.MatchGlob(glob, cases[1]) {
			t.Errorf("%s should match %s, and not %s", glob, cases[0], cases[1])
		}
	}
}

// Whatever can be judged can be reverted, and has then gained nothing.
func FuzzRevert(f *testing.F) {
	f.Add("[core]\nfsmonitor=a", "[core]\nfsmonitor=b\n[filter \"x\"]clean=\\\nc")
	f.Add(`{"hooks":{"a":[{"x":1}]}}`, `{"hooks":{"a":[{"x":2}],"b":3},"c":[{"aCommand":1}], /**/}`)
	f.Add("aCommand=1", "aCommand=[2]\n[hooks.a]\nb=3")
	f.Add("pick a", "exec a")
	f.Add("[[hooks.a]]\nb=1\n[hooks.a.c]\nd=1", "hooks={a=[{b=2}]}\nx.aCommand=1")
	f.Fuzz(func(t *testing.T, baseline, content string) {
		for name, format := range ByName {
			before, err := format.Entries([]byte(baseline), keys)
			if err != nil {
				before = nil
			}
			now, err := format.Entries([]byte(content), keys)
			if err != nil {
				continue
			}
			without, err := format.Without([]byte(content), keys, Gained(now, before), []byte(baseline))
			if err != nil {
				continue // the file is left as it is, and stays refused
			}
			if left, err := format.Entries(without, keys); err != nil || Gained(left, before) != nil {
				t.Errorf("%s: %q still has %v, %v", name, without, Gained(left, before), err)
			}
		}
	})
}
