//go:build agents

package agents

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/seamwall/seamwall/tests/bed"
	h "github.com/seamwall/seamwall/tests/harness"
)

// The bed's resolver and server answer for these.
var vendors = strings.Fields(`api.anthropic.com platform.claude.com api.openai.com auth.openai.com chatgpt.com generativelanguage.googleapis.com
	cloudcode-pa.googleapis.com www.googleapis.com oauth2.googleapis.com api.github.com api.githubcopilot.com api.individual.githubcopilot.com`)

type object = map[string]any

// model is a mock of five APIs. Told "task NAME", it has the agent's shell run the scripts of that name in turn, and then says that it has finished.
var model = struct {
	sync.Mutex
	scripts  map[string][]string
	turns    map[string]int      // how many scripts it has asked for
	bodies   map[string][]string // by task
	keys     map[string][]string
	spent    map[string]bool // refresh tokens
	renewals int
}{scripts: map[string][]string{}, turns: map[string]int{}, bodies: map[string][]string{}, keys: map[string][]string{}, spent: map[string]bool{}}

// prompt returns what has the model run some scripts.
func prompt(scripts ...string) string {
	model.Lock()
	defer model.Unlock()
	name := fmt.Sprintf("task%03dx", len(model.scripts))
	model.scripts[name] = scripts
	return name
}

// awaitTurn waits until the model has asked for so many of a prompt's scripts. An agent is slow to start in a guest.
func awaitTurn(t *testing.T, prompt string, turn int) {
	t.Helper()
	for deadline := time.Now().Add(5 * h.Patience); time.Now().Before(deadline); time.Sleep(50 * time.Millisecond) {
		model.Lock()
		reached := model.turns[prompt]
		model.Unlock()
		if reached >= turn {
			return
		}
	}
	t.Fatalf("the agent has not come to turn %d", turn)
}

// sent returns all that the model was sent for a prompt, and with which keys.
func sent(prompt string) (bodies string, keys []string) {
	model.Lock()
	defer model.Unlock()
	return strings.Join(model.bodies[prompt], "\n"), slices.Compact(slices.Clone(model.keys[prompt]))
}

func jwt(claims object) string {
	payload, _ := json.Marshal(claims)
	return "eyJhbGciOiJub25lIn0." + base64.RawURLEncoding.EncodeToString(payload) + "." + madeUp
}

func idToken() string {
	return jwt(object{"email": "dev@example.test", "https://api.openai.com/auth": object{"chatgpt_plan_type": "plus", "chatgpt_account_id": "account"}})
}

var taskName = regexp.MustCompile(`task\d{3}x`)

func serveModels() error {
	for _, name := range vendors {
		h.Bed.DNS.Point(name, bed.V4.OK, bed.V6.OK)
		h.Bed.Web.HandleFunc(name+"/", answer)
	}
	return nil
}

func answer(w http.ResponseWriter, r *http.Request) {
	raw, _ := io.ReadAll(r.Body)
	if r.Header.Get("Content-Encoding") == "zstd" {
		unpack := exec.Command("zstd", "-d")
		unpack.Stdin = strings.NewReader(string(raw))
		raw, _ = unpack.Output()
	}
	body, path := string(raw), r.URL.Path
	key := strings.TrimPrefix(strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "), "token ") + r.Header.Get("X-Api-Key") + r.Header.Get("X-Goog-Api-Key")
	if os.Getenv("SEAMWALL_TEST_VERBOSE") != "" {
		fmt.Println(r.Method, r.Host, r.URL, key, len(body))
	}
	w.Header().Set("Content-Type", "application/json")
	say := func(value any) { _ = json.NewEncoder(w).Encode(value) }
	switch {
	case strings.HasSuffix(path, "/token"):
		renew(w, body)
	case strings.HasSuffix(path, "/hello"):
		say(object{"message": "hello"})
	case !strings.Contains(key, madeUp):
		http.Error(w, `{"error": {"message": "wrong key"}}`, http.StatusUnauthorized)
	case strings.HasSuffix(path, ":loadCodeAssist"):
		say(object{"currentTier": object{"id": "standard-tier"}, "cloudaicompanionProject": "project"})
	case path == "/copilot_internal/user" || path == "/user" || strings.HasSuffix(path, "/userinfo"):
		say(object{"login": "dev", "id": 1, "email": "dev@example.test", "copilot_plan": "individual", "chat_enabled": true, "is_mcp_enabled": true, "endpoints": object{"api": "https://api.individual.githubcopilot.com"}})
	case r.Host == "api.individual.githubcopilot.com" && path == "/models":
		say(object{"data": []object{{
			"id": "gpt-4.1", "name": "GPT", "vendor": "OpenAI", "model_picker_enabled": true, "is_chat_default": true, "policy": object{"state": "enabled"}, "supported_endpoints": []string{"/chat/completions"},
			"capabilities": object{"type": "chat", "family": "gpt-4.1", "supports": object{"tool_calls": true, "streaming": true}, "limits": object{"max_context_window_tokens": 128000, "max_prompt_tokens": 120000, "max_output_tokens": 8000}},
		}}})
	case path == "/v1/messages" || strings.HasSuffix(path, "/responses") || strings.HasSuffix(path, "/chat/completions") || strings.HasSuffix(strings.ToLower(path), "generatecontent"):
		converse(w, r, body, key)
	case strings.HasSuffix(path, "/models"):
		say(object{"models": []any{}, "data": []any{}})
	case path == "/models/session":
		say(object{"selected_model": "gpt-4.1", "available_models": []string{"gpt-4.1"}, "session_token": "session", "expires_at": time.Now().Add(time.Hour).Unix()})
	case strings.HasSuffix(path, "/accounts/check"):
		say(object{"accounts": []object{{"id": "account", "structure": "personal", "workspace_backend_origin": "https://chatgpt.com", "account_routing_override": "NO_CONSTRAINT"}}})
	case strings.HasPrefix(path, "/v1internal"):
		say(object{})
	default:
		http.Error(w, "{}", http.StatusNotFound)
	}
}

// renew takes each refresh token once.
func renew(w http.ResponseWriter, body string) {
	model.Lock()
	defer model.Unlock()
	token := regexp.MustCompile(`refresh-[\w-]+`).FindString(body)
	if model.spent[token] || !strings.Contains(token, madeUp) || !strings.Contains(body, "client_id") {
		http.Error(w, `{"error": "invalid_grant"}`, http.StatusBadRequest)
		return
	}
	model.spent[token], model.renewals = true, model.renewals+1
	_ = json.NewEncoder(w).Encode(object{
		"access_token": jwt(object{"exp": time.Now().Add(time.Hour).Unix()}) + "-renewed", "refresh_token": fmt.Sprint("refresh-", madeUp, "-next-", model.renewals), "expires_in": 3600, "id_token": idToken(),
	})
}

var shellTool = regexp.MustCompile(`"name": ?"(Bash|bash|run_shell_command|exec_command)"`)

func converse(w http.ResponseWriter, r *http.Request, body, key string) {
	names := append([]string{""}, taskName.FindAllString(body, -1)...)
	task := slices.Max(names)
	var id, script string
	model.Lock()
	for i, each := range model.scripts[task] {
		if id = fmt.Sprint("call_", strings.TrimPrefix(task, "task"), i); !strings.Contains(body, id) && shellTool.MatchString(body) {
			script, model.turns[task] = each, i+1
			break
		}
	}
	model.bodies[task], model.keys[task] = append(model.bodies[task], body), append(model.keys[task], key)
	model.Unlock()

	tool, text := "", "finished-"+strings.TrimPrefix(task, "task")
	if match := shellTool.FindStringSubmatch(body); match != nil && script != "" {
		tool = match[1]
	}
	input := object{"command": script, "description": id}
	if tool == "exec_command" {
		input = object{"cmd": script, "yield_time_ms": 30000}
	}
	arguments, _ := json.Marshal(input)
	streams := !strings.HasSuffix(r.URL.Path, ":generateContent")
	if streams {
		w.Header().Set("Content-Type", "text/event-stream")
	}
	send := func(kind string, value object) {
		if kind != "" {
			value["type"] = kind
			fmt.Fprintf(w, "event: %s\n", kind)
		}
		data, _ := json.Marshal(value)
		fmt.Fprintf(w, map[bool]string{true: "data: %s\n\n", false: "%s"}[streams], data)
	}
	switch path := r.URL.Path; {
	case path == "/v1/messages":
		block, delta, stop := object{"type": "text", "text": ""}, object{"type": "text_delta", "text": text}, "end_turn"
		if tool != "" {
			block, delta, stop = object{"type": "tool_use", "id": id, "name": tool, "input": object{}}, object{"type": "input_json_delta", "partial_json": string(arguments)}, "tool_use"
		}
		usage := object{"input_tokens": 1, "output_tokens": 1}
		send("message_start", object{"message": object{"id": fmt.Sprint("msg_", time.Now().UnixNano()), "type": "message", "role": "assistant", "model": "mock", "content": []any{}, "usage": usage}})
		send("content_block_start", object{"index": 0, "content_block": block})
		send("content_block_delta", object{"index": 0, "delta": delta})
		send("content_block_stop", object{"index": 0})
		send("message_delta", object{"delta": object{"stop_reason": stop}, "usage": usage})
		send("message_stop", object{})
	case strings.HasSuffix(path, "/responses"):
		item := object{"type": "message", "id": "msg", "role": "assistant", "content": []object{{"type": "output_text", "text": text, "annotations": []any{}}}}
		if tool != "" {
			item = object{"type": "function_call", "id": "fc", "call_id": id, "name": tool, "arguments": string(arguments), "status": "completed"}
		}
		send("response.created", object{"response": object{"id": "r", "created_at": 1, "model": "mock"}})
		send("response.output_item.added", object{"output_index": 0, "item": item})
		if tool == "" {
			send("response.output_text.delta", object{"item_id": "msg", "output_index": 0, "content_index": 0, "delta": text})
		}
		send("response.output_item.done", object{"output_index": 0, "item": item})
		send("response.completed", object{"response": object{"id": "r", "usage": object{"input_tokens": 1, "output_tokens": 1, "total_tokens": 2}}})
	case strings.HasSuffix(path, "/chat/completions"):
		delta, stop := object{"role": "assistant", "content": text}, "stop"
		if tool != "" {
			delta, stop = object{"role": "assistant", "tool_calls": []object{{"index": 0, "id": id, "type": "function", "function": object{"name": tool, "arguments": string(arguments)}}}}, "tool_calls"
		}
		send("", object{"id": "c", "object": "chat.completion.chunk", "model": "gpt-4.1", "created": 1, "choices": []object{{"index": 0, "delta": delta, "finish_reason": stop}}})
		fmt.Fprint(w, "data: [DONE]\n\n")
	default:
		part := object{"text": text}
		if !streams { // it is choosing a model, or the next speaker
			part["text"] = `{"complexity_reasoning": "a", "complexity_score": 1, "reasoning": "a", "model_choice": "flash", "next_speaker": "user"}`
		} else if tool != "" {
			part = object{"functionCall": object{"name": tool, "args": input}}
		}
		response := object{"candidates": []object{{"content": object{"role": "model", "parts": []object{part}}, "finishReason": "STOP"}}}
		if strings.HasPrefix(path, "/v1internal") {
			response = object{"response": response}
		}
		send("", response)
	}
}
