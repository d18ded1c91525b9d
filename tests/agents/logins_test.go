//go:build agents

package agents

import (
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	h "github.com/seamwall/seamwall/tests/harness"
)

func TestKeyInAVariable(t *testing.T) {
	for name, variable := range map[string]string{"claude": "ANTHROPIC_API_KEY", "codex": "OPENAI_API_KEY", "gemini": "GEMINI_API_KEY", "opencode": "ANTHROPIC_API_KEY", "copilot": "GH_TOKEN"} {
		t.Run(name, func(t *testing.T) {
			a := agentNamed(name)
			u, task := newUserOf(t, a), prompt("sh search")
			u.sh("rm -f .claude.json .codex/auth.json .gemini/.env .local/share/opencode/auth.json .copilot/config.json")
			u.setUp(files{"src/app/search": search}, variable+"=variable-"+madeUp)
			h.Finish(t, u.agent(a, u.project, a.headless, task)).Want(t, 0, finished(task))
			wantSent(t, task, "variable-"+madeUp, foundNothing)
		})
	}
}

// subscription returns an agent's login file, with a refresh token of its own.
func subscription(name string, expires time.Time) (path, content string) {
	access, refresh := jwt(object{"exp": expires.Unix()}), fmt.Sprint("refresh-", madeUp, "-", time.Now().UnixNano())
	pair := map[string][2]string{
		"claude":   {".claude/.credentials.json", `{"claudeAiOauth": {"accessToken": %q, "refreshToken": %q, "expiresAt": %d, "subscriptionType": "max"}, "other": "kept"}`},
		"codex":    {".codex/auth.json", `{"OPENAI_API_KEY": null, "tokens": {"id_token": "` + idToken() + `", "access_token": %q, "refresh_token": %q, "account_id": "account"}, "unused": %d, "other": "kept"}`},
		"gemini":   {".gemini/oauth_creds.json", `{"access_token": %q, "refresh_token": %q, "expiry_date": %d, "other": "kept"}`},
		"opencode": {".local/share/opencode/auth.json", `{"openai": {"type": "oauth", "access": %q, "refresh": %q, "expires": %d, "accountId": "account"}, "other": "kept"}`},
	}[name]
	return pair[0], fmt.Sprintf(pair[1], access, refresh, expires.UnixMilli())
}

func TestExpiredSubscriptionIsRefreshedOutside(t *testing.T) {
	for _, name := range []string{"claude", "codex", "gemini", "opencode"} {
		t.Run(name, func(t *testing.T) {
			a := agentNamed(name)
			u, task := newUserOf(t, a), prompt("sh search")
			path, content := subscription(name, time.Now().Add(-time.Hour))
			u.sh("rm -f .gemini/.env")
			if u.setUp(files{path: content, "src/app/search": search}); name == "opencode" {
				a.headless = []string{"run", "--model", "openai/gpt-5.5"}
			}
			h.Finish(t, u.agent(a, u.project, a.headless, task)).Want(t, 0, finished(task))
			wantSent(t, task, "-renewed", foundNothing)
			u.sh("grep -q -- -renewed " + path + "; grep -q -- -next- " + path + "; grep -q '\"other\": \"kept\"' " + path + "; test -O " + path)
		})
	}
}

func TestSubscriptionIsRefreshedOnceWhileTasksRun(t *testing.T) {
	u := newUser(t)
	path, content := subscription("claude", time.Now().Add(10*time.Minute+4*time.Second)) // it is due ten minutes early
	u.write(path, content)
	model.Lock()
	before := model.renewals
	model.Unlock()
	var all sync.WaitGroup
	for range 3 {
		task := prompt("")
		all.Go(func() {
			ask := `curl -fsS -o /dev/null -H "Authorization: Bearer $CLAUDE_CODE_OAUTH_TOKEN" -d ` + task + ` https://api.anthropic.com/v1/messages; `
			result := h.Finish(t, u.run(u.project, "--agent", "claude", "--", "sh", "-ec", ask+"sleep 10; "+ask))
			if _, keys := sent(task); result.Status != 0 || len(keys) != 2 || !strings.HasSuffix(keys[1], "-renewed") || strings.Contains(result.Stderr, "refreshed") {
				t.Errorf("the keys were %q, after %s", keys, result)
			}
		})
	}
	if all.Wait(); model.renewals != before+1 {
		t.Errorf("it was refreshed %d times", model.renewals-before)
	}

	// One that the vendor no longer takes is left as it is.
	path, content = subscription("claude", time.Now().Add(-time.Hour))
	u.write(path, strings.ReplaceAll(content, "refresh-"+madeUp, "refresh-revoked"))
	h.Finish(t, u.run(u.project, "--agent", "claude", "--", "true")).Want(t, 0, "could not be refreshed", "answered 400")
	u.sh("grep -q refresh-revoked " + path)
}
