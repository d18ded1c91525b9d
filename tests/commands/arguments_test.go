package commands

import (
	"context"
	"io"
	"net"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"github.com/seamwall/seamwall/pkg/client"
	h "github.com/seamwall/seamwall/tests/harness"
)

func TestNoFlagTakesAnEmptyOrASecondValue(t *testing.T) {
	valued, tried := regexp.MustCompile(`(?m)^ +(--[a-z-]+) [A-Za-z=]+( \[)?(, -\w \w+)?  `), 0
	var visit func(command ...string)
	visit = func(command ...string) {
		help := h.Shared.Call(t, append(command, "--help")...).Want(t, 0).Stdout
		if strings.Contains(help, "COMMANDS:") {
			for _, name := range strings.Fields(h.Shared.Call(t, append(append([]string{"__complete"}, command...), "")...).Stdout) {
				visit(append(command[:len(command):len(command)], name)...)
			}
			return
		}
		for _, flag := range valued.FindAllStringSubmatch(help, -1) {
			if tried++; command[0] != "daemon" && command[0] != "oci-hook" { // where it means none
				h.Shared.Call(t, append(command, flag[1], "")...).Want(t, 2, flag[1]+" is empty")
				h.Shared.Call(t, append(command, flag[1]+"=")...).Want(t, 2, flag[1]+" is empty")
			}
			h.Shared.Call(t, append(command, flag[1], flag[1]+"=a")...).Want(t, 2, flag[1]+" has no value")
			h.Shared.Call(t, append(command, flag[1], "a", flag[1], "b")...).Want(t, 2, flag[1]+" takes one value")
		}
		if command[0] != "run" && command[0] != "oci-runtime" {
			h.Shared.Call(t, append(command, "")...).Want(t, 2, "is empty")
		}
	}
	if visit(); tried < 80 {
		t.Errorf("only %d flags were found", tried)
	}
	h.Shared.Call(t, "run", "--allow", "", "true").Want(t, 2, "--allow is empty")
	h.Shared.Call(t, "run", "--allow", "--", "true").Want(t, 2, "--allow has no value")
	h.Shared.Call(t, "allow", "--task", "a", "ok.test", "--for").Want(t, 2, "--for has no value")
	h.Shared.Call(t, "approve", "a", "--digest").Want(t, 2, "--digest has no value")
	h.Shared.Call(t, "quarantine", "--lift", "--lift=false", "a").Want(t, 2, "--lift takes one value")
	h.Shared.Call(t, "attach", "--label", "k=1", "--label", "k=2").Want(t, 2, "--label k takes one value")
	h.Shared.Run(t, "", "--", "test", "", "=", "").Finish(t).Want(t, 0)
}

func TestNoParameterOrFieldIsPassedOver(t *testing.T) {
	task := h.Shared.Task(t, "")
	api := http.Client{Transport: &http.Transport{DisableKeepAlives: true, DialContext: func(context.Context, string, string) (net.Conn, error) {
		return net.Dial("unix", h.Shared.State+"/seamwall.sock")
	}}}
	for call, want := range map[string]string{
		`GET events?task=`:                                          "task is empty",
		`GET events?tsak=a`:                                         `did you mean \"task\"`,
		`GET events?task=a&task=b`:                                  "more than once",
		`GET events?task=a;kind=dns`:                                "cannot be read",
		`GET events?kind=bogus`:                                     "kind",
		`GET events?since=15m`:                                      "RFC 3339",
		`POST tasks/ID/detach`:                                      "JSON object",
		`GET events?last=-1`:                                        "negative",
		`GET tasks?all=yes`:                                         "neither true nor false",
		`GET review?task=`:                                          "task is empty",
		`GET review?path=%20`:                                       "path is empty",
		`GET files?path=/a&digest=`:                                 "digest is empty",
		`POST approvals?path=/a&digest=`:                            "digest is empty",
		`POST approvals?path=/a&digets=1`:                           "unknown parameter",
		`POST pause?task=a {"for":"1m","reason":"a"}`:               "takes none",
		`POST pause {"task":"","for":"1m","reason":"a"}`:            "task is empty",
		`POST pause {"task":null,"for":"1m","reason":"a"}`:          "task is empty",
		`POST pause {"task":"a","task":"","for":"1m","reason":"a"}`: "duplicate",
		`POST pause {"task":"a","Task":"","for":"1m","reason":"a"}`: "unknown field",
		`POST pause {"only":"","for":"1m","reason":"a"}`:            "only is empty",
		`POST pause {"for":"1m","reason":"a"}{"task":"a"}`:          "after top-level value",
		`POST resume null`:                                          "JSON object",
		`POST tasks/ID/grants {"to":"ok.test","for":null}`:          "for is empty",
		`POST tasks/ID/grants {"to":"ok.test","for":"0s"}`:          "",
		`POST tasks/ID/grants {"to":"ok.test","for":""}`:            "",
		`PUT tasks/ID {"policy":{"spec":{}},"addresses":[]}`:        "addresses is empty",
		`DELETE tasks//quarantine`:                                  "is empty",
		`DELETE tasks/ID/../ID`:                                     "dots",
	} {
		words := append(strings.Fields(strings.ReplaceAll(call, "ID", task.ID)), "")
		request, err := http.NewRequest(words[0], "http://seamwall/v1/"+words[1], strings.NewReader(words[2]))
		h.Must(t, err)
		response, err := api.Do(request)
		h.Must(t, err)
		body, err := io.ReadAll(response.Body)
		if h.Must(t, err, response.Body.Close()); response.StatusCode != http.StatusBadRequest || !strings.Contains(string(body), want) {
			t.Errorf("%s: want %q, got %s %s", call, want, response.Status, body)
		}
	}
	if status, err := h.Shared.Status(t.Context()); err != nil || status.Paused != (client.Paused{}) {
		t.Errorf("got %+v, %v", status, err)
	}
}
