package text

import (
	"os/exec"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"
)

func TestEscape(t *testing.T) {
	for in, want := range map[string]string{
		"plain bücher →":   "plain bücher →",
		"a\x1b[2J\r\nb":    `a\x1b[2J\r\nb`,
		"\u202egnp.exe":    `\u202egnp.exe`,
		"\x9b\xff\u009b\a": `\x9b\xff\u009b\a`,
	} {
		if got := Escape(in); got != want {
			t.Errorf("%q became %s", in, got)
		}
	}
}

func TestShellWordSurvivesAShell(t *testing.T) {
	for _, word := range []string{"plain/a.b", "", "a b", "it's", "$(false)`false`*", "~", "a\n'\\\x1b\xff1"} {
		quoted := ShellWord(word)
		got, err := exec.Command("bash", "-c", "printf %s "+quoted).Output()
		if err != nil || string(got) != word || strings.ContainsAny(quoted, "\n\x1b") {
			t.Errorf("%q, as %s, came back as %q: %v", word, quoted, got, err)
		}
	}
}

func FuzzEscape(f *testing.F) {
	f.Add("a\x1b[2J\u202e\xff'")
	f.Fuzz(func(t *testing.T, s string) {
		for _, shown := range []string{Escape(s), Clip(s, 3), ShellWord(s)} {
			if !utf8.ValidString(shown) || strings.ContainsFunc(shown, func(r rune) bool { return !unicode.IsPrint(r) }) {
				t.Fatalf("%q is shown as %q", s, shown)
			}
		}
	})
}
