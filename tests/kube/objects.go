package kube

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/seamwall/seamwall/tests/bed"
	h "github.com/seamwall/seamwall/tests/harness"
)

// Paths of collections.
const (
	Pods     = "/api/v1/namespaces/default/pods/"
	Policies = "/apis/seamwall.dev/v1/sandboxpolicies/"
)

// Call makes a request as the administrator. A body is YAML; with PATCH it is merged, or applied if the path says so.
func (p *Plane) Call(method, path, body string) (string, error) {
	var value any
	if err := yaml.Unmarshal([]byte(strings.ReplaceAll(body, "\t", " ")), &value); err != nil {
		return "", err
	}
	content, err := json.Marshal(value)
	if value == nil {
		content = nil
	}
	request, failed := http.NewRequest(method, "https://"+bed.V4.Node+address+path, bytes.NewReader(content))
	if err := cmp.Or(err, failed); err != nil {
		return "", err
	}
	request.Header.Set("Authorization", "Bearer "+adminToken)
	request.Header.Set("Content-Type", "application/json")
	if strings.Contains(path, "fieldManager") {
		request.Header.Set("Content-Type", "application/apply-patch+yaml")
	} else if method == http.MethodPatch {
		request.Header.Set("Content-Type", "application/merge-patch+json")
	}
	response, err := p.client.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	if response.StatusCode/100 != 2 {
		err = fmt.Errorf("%s %s: %s: %s", method, path, response.Status, answer)
	}
	return string(answer), err
}

// Must is Call for what has to work.
func (p *Plane) Must(t testing.TB, method, path, body string) string {
	t.Helper()
	answer, err := p.Call(method, path, body)
	h.Must(t, err)
	return answer
}

// Apply makes or replaces the object at a path, once its kind is served. The fields are what follows its metadata's name.
func (p *Plane) Apply(t testing.TB, path, kind, fields string) (answer string) {
	t.Helper()
	parts := strings.Split(path, "/")
	version := parts[2]
	if parts[1] == "apis" {
		version += "/" + parts[3]
	}
	body := fmt.Sprintf("{apiVersion: %s, kind: %s, metadata: {name: %s%s}", version, kind, parts[len(parts)-1], fields)
	Await(t, func() (err error) {
		if answer, err = p.Call(http.MethodPatch, path+"?fieldManager=test&force=true", body); err != nil && !strings.Contains(err.Error(), "404") {
			t.Fatal(err)
		}
		return err
	})
	return answer
}

// Policy applies a SandboxPolicy, and waits until its status says whether it is valid.
func (p *Plane) Policy(t testing.TB, name, spec string) (status string) {
	t.Helper()
	generation := Field(p.Apply(t, Policies+name, "SandboxPolicy", "}, spec: "+spec), "metadata", "generation")
	Await(t, func() error {
		status = Field(p.Must(t, http.MethodGet, Policies+name, ""), "status")
		return h.Unless(Field(status, "observedGeneration") == generation, "the status of "+name+" is "+status)
	})
	return status
}

// Field returns part of a JSON object: a string as it is, and the rest as JSON.
func Field(object string, names ...string) string {
	part := json.RawMessage(object)
	for _, name := range names {
		var fields map[string]json.RawMessage
		_ = json.Unmarshal(part, &fields) // then it has none
		part = fields[name]
	}
	var text string
	if json.Unmarshal(part, &text) == nil {
		return text
	}
	return string(part)
}

// Want waits until what is at a path holds each of the texts, and returns it.
func (p *Plane) Want(t testing.TB, path string, texts ...string) (found string) {
	t.Helper()
	Await(t, func() (err error) {
		found, err = p.Call(http.MethodGet, path, "")
		for _, text := range texts {
			err = cmp.Or(err, h.Unless(strings.Contains(found, text), fmt.Sprintf("want %q at %s, got %s", text, path, found[max(0, len(found)-3000):])))
		}
		return err
	})
	return found
}

// EventsOf returns the path of the Events that Seamwall has written on a pod.
func EventsOf(pod string) string {
	return "/api/v1/events?fieldSelector=source=seamwall,involvedObject.name=" + pod
}

// Requests counts what Seamwall's account has asked so far, by verb and resource.
func (p *Plane) Requests(t testing.TB) map[string]int {
	t.Helper()
	log, err := os.ReadFile(p.Dir + "/audit.jsonl")
	h.Must(t, err)
	counts := map[string]int{}
	for line := range strings.Lines(string(log)) {
		if verb := Field(line, "verb"); verb != "watch" || Field(line, "stage") == "ResponseStarted" {
			counts[verb+" "+Field(line, "objectRef", "resource")]++
		}
	}
	return counts
}
