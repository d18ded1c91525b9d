package commands

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	h "github.com/seamwall/seamwall/tests/harness"
)

func inShell(t *testing.T, shell, script string) h.Result {
	t.Helper()
	cmd := exec.Command(shell, "-c", script)
	cmd.Env, cmd.Dir = append(h.Shared.Command().Env, "HOME="+t.TempDir(), "TERM=xterm"), h.Public
	return h.Finish(t, cmd).Want(t, 0)
}

func TestCompletion(t *testing.T) {
	task := h.Shared.Task(t, "")
	for typed, want := range map[string]string{
		"log ": "verify export key", "events --ki": "--kind", "events --task a --verdict ": "allowed denied audited", "quarantine " + task.ID[:1]: task.ID,
		"run -- touch --": "", "run touch ev": "",
	} {
		words := "seamwall '" + strings.ReplaceAll(typed, " ", "' '") + "'"
		for shell, script := range map[string]string{
			"bash": `source <(seamwall completion bash); COMP_WORDS=(` + words + `); COMP_CWORD=$((${#COMP_WORDS[@]} - 1)); _seamwall; echo "${COMPREPLY[@]}"`,
			"fish": `seamwall completion fish | source; complete -C 'seamwall ` + typed + `'`,
		} {
			if got := strings.Fields(inShell(t, shell, script).Stdout); !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(strings.FieldsSeq(want))) {
				t.Errorf("%s completes %q as %q", shell, typed, got)
			}
		}
	}
	// Its completion runs only in a line editor.
	inShell(t, "zsh", `zmodload zsh/zpty; zpty z zsh -f; zpty -w z 'autoload compinit; compinit -u; source <(seamwall completion zsh)'
		zpty -w z $'seamwall complet\tfi\t'; zpty -r z said '*__seamwall_choices*'; zpty -d z; echo $said`).Want(t, 0, "fish completion for seamwall")
}

func TestManPageHasEveryCommand(t *testing.T) {
	page := inShell(t, "sh", "seamwall manual | MANWIDTH=200 man --warnings -l -").Want(t, 0, "seamwall log verify [BUNDLE]", "--metrics-address ADDR", "EXIT STATUS")
	for _, command := range strings.Fields(h.Shared.Call(t, "__complete", "").Stdout) {
		if !strings.Contains(page.Stdout, "seamwall "+command) || page.Stderr != "" {
			t.Fatalf("no %s in %s", command, page)
		}
	}
}
