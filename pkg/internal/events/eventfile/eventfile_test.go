package eventfile

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/seamwall/seamwall/pkg/event"
)

const one, two = `{"version":1,"seq":1,"kind":"dns"}`, `{"kind":"egress","seq":2,"later":true}`

func forms() map[string]string {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, _ = fmt.Fprintln(w, one+"\n"+two)
	_ = w.Close()
	wide, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(one + "\r\n" + two)
	spread := strings.NewReplacer("{", "{\n  ", ",", ",\n  ", "}", "\n}\n")
	return map[string]string{
		"lines": "\ufeff" + one + "\r\n\r\n" + two, "gzip": packed.String(), "UTF-16": wide,
		"returns": one + "\r" + two + "\r", "joined": one + two + "\n",
		"jq": spread.Replace(one + two), "jq -s": "[\n" + spread.Replace(one+","+two) + "]\n", "lists": "[" + one + "]\n[" + two + "]",
		"kubectl logs": "[pod/a/b] level=INFO msg=ready\n[pod/a/b] " + one + "\n[pod/a/b] " + two + "\n",
		"wrapped":      `{"type":"x","data":` + one + "}\n" + `{"log":` + strconv.Quote(two+"\n") + "}\n",
	}
}

func TestEveryFormReadsAlike(t *testing.T) {
	for name, content := range forms() {
		var got []uint64
		if err := decode(strings.NewReader(content), func(e *event.Event) { got = append(got, e.Seq) }); err != nil || !slices.Equal(got, []uint64{1, 2}) {
			t.Errorf("%s: got %v, %v", name, got, err)
		}
	}
}

func TestBadFilesNameTheirCause(t *testing.T) {
	for content, want := range map[string]string{
		"": "no event", "spec: {}\n": "no event", "\x00\x01": "not text", "PK\x03\x04": "not a whole zip",
		one + "\n" + two[:30] + "\n" + one: "line 2", one + "\n" + `{"seq":"x","kind":"dns"}`: "line 2", one + "\n" + two[:30]: ErrTorn.Error(),
		strings.Repeat("x", maxValue+1): "16 MiB", "[\n" + strings.Repeat(" ", maxValue+1e5): "16 MiB",
	} {
		path := t.TempDir() + "/events"
		if err := errors.Join(os.WriteFile(path, []byte(content), 0o600), Read(path, func(*event.Event) {})); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.60q: got %v, want %q", content, err, want)
		}
	}
}

func FuzzDecode(f *testing.F) {
	for _, content := range forms() {
		f.Add([]byte(content))
	}
	f.Fuzz(func(t *testing.T, content []byte) {
		_ = decode(bytes.NewReader(content), func(e *event.Event) {
			if e.Seq == 0 || e.Kind == "" {
				t.Fatalf("got %+v", e)
			}
		})
	})
}
