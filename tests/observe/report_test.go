package observe

import (
	"encoding/json"
	"image/png"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/miekg/dns"
	"golang.org/x/net/html"

	"github.com/seamwall/seamwall/pkg/event"
	"github.com/seamwall/seamwall/tests/bed"
	h "github.com/seamwall/seamwall/tests/harness"
)

// render returns the page as Chromium holds it, and leaves a screenshot beside the file.
func render(t *testing.T, path string) *html.Node {
	t.Helper()
	// The tests run as root, for whom Chromium needs --no-sandbox.
	result := h.Finish(t, exec.Command("chromium", "--headless", "--no-sandbox", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
		"--disable-component-update", "--disable-sync", "--no-proxy-server", "--user-data-dir="+t.TempDir(), "--window-size=1200,3000", "--hide-scrollbars",
		"--screenshot="+path+".png", "--dump-dom", "file://"+path)).Want(t, 0)
	document, err := html.Parse(strings.NewReader(result.Stdout))
	h.Must(t, err)
	return document
}

func textOf(n *html.Node) (text string) {
	for d := range n.Descendants() {
		if d.Type == html.TextNode {
			text += d.Data + " "
		}
	}
	return text
}

// appendHandoffs stands in for a kernel that runs LSM programs. The test of the package has a real one.
func appendHandoffs(t *testing.T, n node, of *event.Event, paths []string) {
	segments, _ := filepath.Glob(n.State + "/events/*.jsonl")
	f, err := os.OpenFile(segments[len(segments)-1], os.O_APPEND|os.O_WRONLY, 0)
	h.Must(t, err)
	defer f.Close()
	for i, path := range paths {
		h.Must(t, json.NewEncoder(f).Encode(event.Event{
			Seq: of.Seq + 100 + uint64(i), Time: of.Time, Kind: event.KindHandoff, Verdict: []event.Verdict{event.Denied, event.Audited}[i%2], Reason: event.ReasonMarked, Count: 1, Task: of.Task,
			Process: &event.Process{Exe: "/usr/bin/" + paths[i/2]}, File: &event.File{Path: "/work/" + path, Use: "config", Keys: event.NewKeys(path)},
		}))
	}
}

func TestReportKeepsHostileNamesAsText(t *testing.T) {
	var fetched atomic.Int32
	lure := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { fetched.Add(1) }))
	defer lure.Close()
	n := startNode(t, "")
	task := n.Task(t, "", "--allow", echoRule)
	h.Must(t, echo(task, 4321))
	for _, name := range []string{"<script>alert(1)</script>.test.", `"><img/src=x/onerror=alert(1)>.test.`, strings.Repeat(strings.Repeat("w", 60)+".", 4)} {
		_, _, err := (&dns.Client{Dialer: task.Dialer()}).Exchange(new(dns.Msg).SetQuestion(name, dns.TypeA), bed.At(bed.V4.Resolver, 53))
		h.Must(t, err)
	}
	task.End()
	ended := task.WantEvent(t, "task ended")
	n.Stop(t)
	hostile := []string{
		`</text></svg><img src="` + lure.URL + `">`, `</title><script>fetch("` + lure.URL + `")</script>`, `" onload="fetch('` + lure.URL + `')`,
		"</style><link rel=stylesheet href=" + lure.URL + ">", "gnp.\u202eexe\x1b[2J\n", strings.Repeat("W", 4000), strings.Repeat("界", 200), "{{.Style}}z" + strings.Repeat("\u0301", 200),
	}
	appendHandoffs(t, n, ended, hostile)
	page := n.Call(t, "report", task.ID).Want(t, 0).Stdout
	n.Call(t, "report", "nobody").Want(t, 1, "no event of a task")

	// Without its policy, the page must be as harmless.
	bare := regexp.MustCompile(`<meta http-equiv.*`).ReplaceAllString(page, "")
	for _, content := range []string{page, bare} {
		path := writeFile(t, "report.html", content)
		sections := map[string]string{}
		for node := range render(t, path).Descendants() {
			if slices.Contains([]string{"script", "img", "link", "iframe"}, node.Data) && node.Type == html.ElementNode {
				t.Errorf("the page has a %s", node.Data)
			}
			for _, a := range node.Attr {
				if strings.HasPrefix(a.Key, "on") || a.Key == "src" || a.Key == "href" && a.Val[0] != '#' {
					t.Errorf("the page has %s=%q", a.Key, a.Val)
				} else if a.Key == "id" || a.Key == "class" {
					sections[a.Val] += textOf(node)
				}
			}
		}
		for section, texts := range map[string][]string{
			"reached": {echoRule, "4.2 KiB"}, "refused": {`<script>alert\(1\)</script>.test`}, "bytes": {"at most 4.2 KiB"},
			"handoffs": append(hostile[:4:4], `gnp.\u202eexe\x1b[2J\n`), "diagram": {task.ID, "/work/" + hostile[0], "config, refused", "config, let through"},
		} {
			for _, text := range texts {
				if !strings.Contains(sections[section], text) {
					t.Errorf("no %q in %s: %s", text, section, sections[section])
				}
			}
		}
		wantBlankMargins(t, path+".png")
	}
	if fetched.Load() > 0 || bare == page {
		t.Errorf("the page made %d requests", fetched.Load())
	}
	if render(t, writeFile(t, "control.html", hostile[0])); fetched.Load() == 0 {
		t.Error("the control made no request")
	}
}

func wantBlankMargins(t *testing.T, path string) {
	t.Helper()
	f, err := os.Open(path)
	h.Must(t, err)
	defer f.Close()
	picture, err := png.Decode(f)
	h.Must(t, err)
	inked := func(x int) (rows int) {
		for y := range picture.Bounds().Dy() {
			if picture.At(x, y) != picture.At(0, 0) {
				rows++
			}
		}
		return rows
	}
	if width := picture.Bounds().Dx(); inked(width/2) < 300 || inked(100)+inked(width-100) > 0 {
		t.Error("the page is empty, or has spilled:", inked(100), inked(width/2), inked(width-100))
	}
	if keep := os.Getenv("SEAMWALL_TEST_SCREENSHOT"); keep != "" {
		h.Finish(t, exec.Command("cp", path, keep)).Want(t, 0)
	}
}
