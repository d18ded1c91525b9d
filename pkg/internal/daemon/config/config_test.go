package config

import (
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"
)

const secret = "whsec_c2VjcmV0LXNlY3JldC1zZWNyZXQtc2VjcmV0LXNlY3I="

func folder(t testing.TB) string {
	dir := t.TempDir()
	for name, content := range map[string]string{
		"good": secret + "\n", "windows": "\ufeff" + secret + " \r\n", "bare": "hunter2hunter2hunter2hunter2hunter2", "short": "whsec_aHVudGVyMg==", "empty": "\n",
		"two-lines": "Bearer hunter2\nhunter2\n",
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

const full = `node: n1
metricsAddress: 9477
log: {maxSize: 1 GiB, maxAge: 90d}
sinks:
  - type: stdout
  - name: pager
    type: Webhook
    url: https://pager.test/hook
    secret: {file: windows}
    kinds: handoff
    verdicts: [denied]
`

func TestAFileReadsAlikeHoweverItWasSaved(t *testing.T) {
	path := filepath.Join(folder(t), "config.yaml")
	want, err := parse(path, []byte(full))
	if err != nil || want.MetricsAddress != "127.0.0.1:9477" || want.Log.MaxAge != 90*24*time.Hour || want.Log.SegmentSize != 8<<20 || len(want.Sinks) != 2 || want.Sinks[0].Name != "stdout" {
		t.Fatalf("got %+v, %v", want, err)
	}
	wide, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(full)
	for _, saved := range []string{wide, "\ufeff---\n" + strings.ReplaceAll(full, "\n", " \r\n"), strings.ReplaceAll(full, "  ", "\u00a0\u00a0")} {
		if got, err := parse(path, []byte(saved)); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%q gave %+v, %v", saved, got, err)
		}
	}
}

func TestFaultsAreNamedAndNoSecretIsQuoted(t *testing.T) {
	path := filepath.Join(folder(t), "config.yaml")
	hook := "sinks: [{type: webhook, url: 'https://pager.test/hunter2', "
	for content, want := range map[string]string{
		"metrics-address: :1":                                                `config.yaml:1:1: unknown field "metrics-address" (did you mean "metricsAddress"?)`,
		"metricsAddress: http://localhost:9477":                              "is not an address to listen on",
		"metricsAddress: node1:9477":                                         "is not an address to listen on",
		hook + "secret: {whsec_hunter2}}]":                                   "expected {file: PATH}",
		hook + "secret: {file: good}, headers: {A: {Bearer hunter2}}}]":      "expected {file: PATH}",
		hook + "secret: {file: good}, headers: {A: {file: Basic hunter2}}}]": "not its path",
		"log: {maxAge: 90}":                                                  "has no unit",
		"log: {maxSize: 100}":                                                "is not between 256KiB and",
		"log: {maxSize: 1MiB, segmentSize: 1MiB}":                            "two segments",
		"policyDir: absent":                                                  "absent: no such file",
		"group: no-such-group":                                               "groupadd",
		"node: a\n---\nnode: b":                                              "one document",
		"sinks: [{url: 'https://x.test'}]":                                   "has no type",
		"sinks: [{type: otlp}]":                                              "has no url",
		"sinks: [{type: otlp, url: 'x.test:4318'}]":                          "must begin with https://",
		"sinks: [{type: otlp, url: 'http://x.test:4317'}]":                   "gRPC",
		"sinks: [{type: otlp, url: 'http://:hunter2@'}]":                     "no host",
		"sinks: [{type: otlp, url: 'http://x:hunter2'}]":                     "not valid",
		"sinks: [{type: otlp, url: 'http://x:99999'}]":                       "port is not between",
		"sinks: [{type: stdout}, {type: stdout}]":                            "also named",
		"sinks: [{type: stdout, kinds: [handof]}]":                           `did you mean "handoff"?`,
		"sinks: [{type: stdout, kinds: []}]":                                 "the list is empty",
		hook + "}]":                                                          "needs secret",
		hook + "secret: hunter2}]":                                           "a file of its own",
		hook + "secret: {file: whsec_hunter2}}]":                             "not its path",
		hook + "secret: {file: absent}}]":                                    "absent: no such file",
		hook + "secret: {file: .}}]":                                         "not a regular file",
		hook + "secret: {file: empty}}]":                                     "is empty",
		hook + "secret: {file: bare}}]":                                      "is not whsec_ followed by base64",
		hook + "secret: {file: short}}]":                                     "has 7 bytes",
		hook + "secret: {file: good}, ca: good}]":                            "holds no certificate",
		hook + "headers: {A: {file: two-lines}}}]":                           "one line of text",
		hook + "headers: {'A:Bearer hunter2'}}]":                             "cannot name a header",
		hook + "headers: {Webhook-Id: x}}]":                                  "sets Webhook-Id itself",
	} {
		if _, err := parse(path, []byte(content)); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: want %q, got %v", content, want, err)
		}
	}
}

// The packaged file shows each setting in a comment, after "#" with no space.
func TestThePackagedFileIsValidWithAndWithoutItsExamples(t *testing.T) {
	content, err := os.ReadFile("../../../../deploy/config.yaml")
	if c, fault := parse("config.yaml", content); err != nil || fault != nil || c.MetricsAddress != "" || len(c.Sinks) > 0 {
		t.Fatalf("got %+v, %v, %v", c, err, fault)
	}
	dir := folder(t)
	examples := regexp.MustCompile(`(?m)^#(\w|  )`).ReplaceAllString(string(content), "$1")
	ca := exec.Command("openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-keyout", "ca.key", "-out", "ca.pem", "-subj", "/CN=node")
	if ca.Dir = dir; ca.Run() != nil {
		t.Fatal("openssl has made no CA")
	}
	examples = regexp.MustCompile(`/etc/seamwall/(secrets/)?ca\.`).ReplaceAllString(examples, "ca.")
	examples = regexp.MustCompile(`/etc/seamwall/secrets/\w+`).ReplaceAllString(examples, "good")
	examples = regexp.MustCompile(`/etc/seamwall/\w+`).ReplaceAllString(strings.Replace(examples, "group: seamwall", "group: 0", 1), dir)
	if c, err := parse(filepath.Join(dir, "config.yaml"), []byte(examples)); err != nil || len(c.Sinks) != 3 || c.CA == nil || c.MetricsAddress == "" {
		t.Errorf("got %+v, %v", c, err)
	}
}

func FuzzParse(f *testing.F) {
	path := filepath.Join(folder(f), "config.yaml")
	f.Add([]byte(full))
	f.Fuzz(func(t *testing.T, content []byte) {
		if c, err := parse(path, content); err == nil && (c.Log.SegmentSize <= 0 || c.Log.MaxSize < 2*c.Log.SegmentSize) {
			t.Errorf("got %+v", c.Log)
		}
	})
}
