package gateway

import (
	"fmt"
	"net/http"
	"net/http/cgi"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	h "github.com/seamwall/seamwall/tests/harness"
)

const streamer = `
import Anthropic from "@anthropic-ai/sdk";
const ask = {model: "any", max_tokens: 9, messages: [{role: "user", content: "hi"}]}, client = new Anthropic({maxRetries: 0});
const stream = client.messages.stream(ask).on("text", text => text == "first " && client.models.retrieve("heard"));
console.log(await stream.finalText());
await new Anthropic({apiKey: "theirs"}).messages.create(ask).catch(e => console.log(e.constructor.name, e.message));
await client.messages.batches.list().catch(e => console.log(e.message));
`

func TestAnthropicsSDKStreams(t *testing.T) {
	u, heard := h.NewUpstream(t), make(chan bool)
	u.HandleFunc("/v1/models/heard", func(http.ResponseWriter, *http.Request) { close(heard) })
	u.HandleFunc("/v1/messages", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		send := func(kind, fields string) {
			fmt.Fprintf(w, "event: %s\ndata: {\"type\": %[1]q, \"index\": 0%s}\n\n", kind, fields)
			_ = http.NewResponseController(w).Flush()
		}
		send("message_start", `, "message": {"role": "assistant", "content": [], "usage": {}}`)
		send("content_block_start", `, "content_block": {"type": "text", "text": ""}`)
		send("content_block_delta", `, "delta": {"type": "text_delta", "text": "first "}`)
		select { // the rest comes only once the client has shown that it has that
		case <-heard:
		case <-time.After(h.Patience / 3):
			return
		}
		send("content_block_delta", fmt.Sprintf(`, "delta": {"type": "text_delta", "text": "then, authorised %v"}`, r.Header.Get("X-Api-Key") == h.Secret))
		send("content_block_stop", "")
		send("message_stop", "")
	})
	h.Must(t, os.Symlink(sdkFolder+"/node_modules", h.Public+"/node_modules"), os.WriteFile(h.Public+"/streamer.mjs", []byte(streamer), 0o644))
	spec := strings.NewReplacer("API_URL", "ANTHROPIC_BASE_URL", "API_KEY", "ANTHROPIC_API_KEY").Replace(specOf(u, "sandbox: {ro: "+sdkFolder+"}", "POST /v1/messages", "GET /v1/models/*"))
	result, _ := h.Shared.Exec(t, spec, "node "+h.Public+"/streamer.mjs")
	result.Want(t, 0, "first then, authorised true", "PermissionDeniedError 403 Seamwall", "Send $ANTHROPIC_API_KEY, and no other key", "It allows: POST /v1/messages")
	if heads := u.Heads(); len(heads) != 2 {
		t.Errorf("the upstream got %q", heads)
	}
}

func TestGitFetchesAndCannotPush(t *testing.T) {
	u, dir := h.NewUpstream(t), h.Folder(t)
	const commit = "git -c user.name=a -c user.email=a@b.test commit -q --allow-empty -m"
	inRepository := func(script string) h.Result {
		cmd := exec.Command("sh", "-ec", script)
		cmd.Dir = dir
		return h.Finish(t, cmd).Want(t, 0)
	}
	inRepository("git init -q --bare -b main repo.git; git init -q -b main seed; cd seed; head -c 3000000 /dev/urandom >large; git add .; " + commit + " first; git push -q ../repo.git main")
	git, err := exec.LookPath("git")
	h.Must(t, err)
	backend := &cgi.Handler{Path: git, Args: []string{"http-backend"}, Env: []string{"GIT_PROJECT_ROOT=" + dir, "GIT_HTTP_EXPORT_ALL=1", "REMOTE_USER=bot"}}
	u.HandleFunc("/repo.git/", func(w http.ResponseWriter, r *http.Request) {
		if user, password, _ := r.BasicAuth(); user == "bot" && password == h.Secret {
			backend.ServeHTTP(w, r)
		} else {
			w.WriteHeader(http.StatusUnauthorized)
		}
	})
	spec := fmt.Sprintf(`{credentials: {name: git, upstream: %s/repo.git, username: bot, secret: %s, env: {url: GIT_URL, token: GIT_TOKEN},
  allow: [GET /repo.git/info/refs, POST /repo.git/git-upload-pack%%s]}}`, u.Host, u.SecretFile)
	const script = `git clone -q -c credential.helper='!f() { echo username=task; echo password=$GIT_TOKEN; }; f' $GIT_URL clone; cd clone; git fetch -q; wc -c large; ` + commit + " second; git push -q"

	result, task := h.Shared.Exec(t, fmt.Sprintf(spec, ""), script)
	result.Want(t, 1, "3000000 large", "403", "POST "+u.Host+":443/repo.git/git-receive-pack")
	task.WantEvent(t, "request denied request-not-allowed")
	if strings.Contains(strings.Join(u.Heads(), ""), "POST /repo.git/git-receive-pack") || strings.Contains(inRepository("git -C repo.git log").Stdout, "second") {
		t.Error("the push arrived")
	}
	result, task = h.Shared.Exec(t, fmt.Sprintf(spec, ", POST /repo.git/git-receive-pack"), script)
	result.Want(t, 0)
	inRepository("git -C repo.git log").Want(t, 0, "second")
	task.WantSilence(t)
}
