package formats

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"os/exec"
	"slices"
	"strings"
	"testing"
)

var every = Keys{{Glob: "*"}}

// Releases of git differ in whether they keep each blank within a value, or write a space for it.
var blanks = strings.NewReplacer("\t", " ", "\r", " ")

// askGit returns the entries that real git reads before any fault.
func askGit(t testing.TB, content []byte) (entries []Entry, ok bool) {
	t.Helper()
	git := exec.Command("git", "config", "--file", "-", "--no-includes", "--list", "-z")
	git.Stdin, git.Dir, git.Env = bytes.NewReader(content), "/", []string{"GIT_CONFIG_NOSYSTEM=1"}
	out, err := git.Output()
	if err != nil && !errors.As(err, new(*exec.ExitError)) {
		t.Fatal(err)
	}
	for record := range strings.SplitSeq(strings.TrimSuffix(string(out), "\x00"), "\x00") {
		key, value, hasValue := strings.Cut(record, "\n")
		if !hasValue {
			value = "true"
		}
		if len(out) > 0 {
			entries = append(entries, Entry{key, blanks.Replace(value)})
		}
	}
	return entries, err == nil
}

func compareWithGit(t testing.TB, content []byte) (valid bool) {
	t.Helper()
	want, valid := askGit(t, content)
	got, err := gitEntries(content, every)
	for i := range got {
		got[i].Value = blanks.Replace(got[i].Value)
	}
	if !valid { // this reader goes on after the fault
		got = got[:min(len(got), len(want))]
	}
	if valid != (err == nil) || !slices.Equal(got, want) {
		t.Fatalf("%q:\ngit reads %q, valid: %v\nthis reads %q, error: %v", content, want, valid, got, err)
	}
	return valid
}

func generate(random *rand.Rand) []byte {
	pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	some := func(most int, choices ...string) (s string) {
		for range random.IntN(most + 1) {
			s += pick(choices...)
		}
		return s
	}
	text := pick("", "", "\ufeff")
	for range 1 + random.IntN(6) {
		text += some(2, " ", "\t", "\r")
		switch random.IntN(5) {
		case 0:
			text += "[" + pick("core", "CoRe", "a.B", "x-1", ".") + "]"
		case 1:
			text += "[" + pick("filter", "Url", "a.b", "") + pick(" ", "\t ") + `"` + some(3, "A", ".", " ", `\"`, `\\`, `\x`, "]", "#", "é", "\x00") + `"]`
		case 2:
			text += pick("#", ";") + some(3, "x", `\`, `"`, "[a]", "\r")
		default:
			text += pick("fsMonitor", "k", "a-1") + some(2, " ", "\t")
			if random.IntN(8) > 0 {
				text += "=" + some(6, "x", " ", "\t", `"a #b"`, `""`, `" "`, `\n`, `\t`, `\b`, `\\`, `\"`, "\\\n", "\\\r\n", "#", ";", "=", "[", "\r", "\v", "\xff", "\x00")
			}
		}
		text += pick("\n", "\n", "\n", "\n", "\r\n", " ", "")
	}
	if at := random.IntN(len(text) + 1); random.IntN(3) == 0 {
		text = text[:at] + pick("", `"`, `\`, "[", "]", "\n", " ", "_", "\f", "\xef\xbb") + text[min(at+random.IntN(2), len(text)):]
	}
	return []byte(text)
}

func TestGitConfigsAreReadAsGitReadsThem(t *testing.T) {
	const files = 3000
	random, valid := rand.New(rand.NewPCG(1, 2)), 0
	for range files {
		if compareWithGit(t, generate(random)) {
			valid++
		}
	}
	if valid < files/4 || valid > files*3/4 {
		t.Errorf("%d of %d files are valid, so one side goes untested", valid, files)
	}
}

func FuzzGitAgainstGit(f *testing.F) {
	for random, i := rand.New(rand.NewPCG(3, 4)), 0; i < 20; i++ {
		f.Add(generate(random))
	}
	f.Fuzz(func(t *testing.T, content []byte) {
		if len(content) <= maxKeySize {
			compareWithGit(t, content)
		}
	})
}
