package gateway

import (
	"compress/gzip"
	"encoding/base64"
	"fmt"
	"io"
	"net"
	"net/http"
	"os/exec"
	"strings"
	"testing"

	"github.com/seamwall/seamwall/pkg/event"
	"github.com/seamwall/seamwall/tests/bed"
	h "github.com/seamwall/seamwall/tests/harness"
)

func TestOnlyTheTasksOwnRequestsAreForwarded(t *testing.T) {
	eachPoint(t, func(t *testing.T) {
		u := h.NewUpstream(t)
		spec := specOf(u, "", "POST /v1/messages", "GET /v1/files/*")
		c, other := newCaller(t, spec), newCaller(t, spec)
		const plain = "POST /model/v1/messages HTTP/1.1\nHost: $HOST\n"
		for reason, requests := range map[event.Reason][]string{
			event.ReasonWrongKey: {
				plain, plain + "X-Api-Key: theirs\n", plain + "X-Api-Key: " + other.token + "\n", plain + "X-Api-Key: $KEY\nX-Api-Key: theirs\n", plain + "X-Api-Key: $KEY, theirs\n",
				plain + "X-Api-Key: theirs\nAuthorization: Bearer $KEY\n", head("POST /v1/messages?a=b&API%5FKEY=theirs"), head("POST /v1/messages?token=theirs"), head("POST /v1/messages?a=b;access_token=theirs"),
			},
			event.ReasonRequestNotAllowed: {head("GET /v1/messages"), head("POST /v1/files/a"), head("POST /v1/messages/batches"), head("POST /v1%2Fmessages"), head("POST s/v1/messages")},
			event.ReasonBadRequest: {
				head("GET /v1/files/../../admin"), head("GET /v1/files/%2e%2e/admin"), head("GET /v1/files/..%2fadmin"), head("GET /v1/files/%252e%252e/admin"), head(`GET /v1/files/..\admin`),
				head("GET /v1/files/a?_method=DELETE"), head("GET /v1/files/a") + "Connection: upgrade\nUpgrade: websocket\n",
				strings.Replace(head("GET /v1/files/a"), " /", " http://other.test/", 1), strings.Replace(head("GET /v1/files/a"), " /", " http://$HOST/", 1),
				strings.Replace(head("GET /v1/files/a"), "$HOST", "other.test", 1), "CONNECT other.test:443 HTTP/1.1\nHost: $HOST\nX-Api-Key: $KEY\n", "OPTIONS * HTTP/1.1\nHost: $HOST\n",
			},
		} {
			for _, request := range requests {
				c.want(t, request, "403 ", "Seamwall-Refusal:["+string(reason))
			}
			c.WantEvent(t, "request denied "+string(reason))
		}
		c.want(t, head("DELETE /v1/files/a"), "It allows: POST /v1/messages; GET /v1/files/*.")
		wantNothingAt(t, u)

		c.want(t, head("GET /v1//files/%61%2fb?q=private;r&key=$KEY")+"Authorization: Bearer theirs\nCookie: a=theirs\nX_Api_Key: theirs\nPrivate-Token: theirs\n"+
			"X-HTTP-Method-Override: theirs\nX-Original-URL: /theirs\nX-Forwarded-Host: theirs\nConnection: x-api-key\nIdempotency-Key: kept\n", "200 ", "authorised true")
		arrived := strings.Join(u.Heads(), "")
		if !strings.HasPrefix(arrived, "GET /v1/files/a%2Fb?q=private;r HTTP/1.1\r\nHost: "+u.Host) || !strings.Contains(arrived, "kept") || strings.Contains(arrived, "theirs") || strings.Contains(arrived, c.token) {
			t.Error("the upstream got", arrived)
		}
		c.want(t, plain+"Authorization: Basic "+base64.StdEncoding.EncodeToString([]byte("me:"+c.token))+"\n", "authorised true")
		c.WantMatch(t, "request allowed credential 443 "+u.Host, func(e *event.Event) bool {
			return *e.Request == event.Request{Credential: "model", Method: "GET", Path: "/v1/files/a%2Fb", Status: 200} && e.Bytes.Sent > 0 && e.Bytes.Received > 0
		})
		c.End()
		if logged := h.Shared.Call(t, "events", "--task", c.ID, "-o", "json").Stdout; strings.Contains(logged, "private") || strings.Contains(logged, c.token) || strings.Contains(logged, `"port":977`) {
			t.Error("the log has", logged)
		}
		wantNoSecretIn(t)
	})
}

func TestATokenIsOfNoUseElsewhere(t *testing.T) {
	eachPoint(t, func(t *testing.T) {
		u := h.NewUpstream(t)
		c := newCaller(t, specOf(u, "", "GET /*"))
		request := strings.NewReplacer("\n", "\r\n", "$HOST", c.base.Host, "$KEY", c.token).Replace(head("GET /") + "\n")
		// Where the task's own connection really goes.
		listening := h.Finish(t, exec.Command("ss", "-Hltnp")).Stdout
		addresses := []string{c.base.Host}
		for line := range strings.Lines(listening) {
			if strings.Contains(line, fmt.Sprint("pid=", h.Shared.PID(), ",")) {
				addresses = append(addresses, strings.Fields(line)[3])
			}
		}
		h.Must(t, h.Unless(len(addresses) > 1, listening))
		for _, dialer := range []*net.Dialer{{Timeout: h.Patience}, h.Shared.Task(t, "{mode: audit}").Dialer(), h.Shared.Task(t, "").Dialer()} {
			for _, address := range addresses {
				if conn, err := dialer.Dial("tcp", address); err == nil {
					_, _ = io.WriteString(conn, request)
					_, _ = io.Copy(io.Discard, conn)
					_ = conn.Close()
				}
			}
		}
		wantNothingAt(t, u)
		c.want(t, head("GET /"), "authorised true")

		// Its successor, with its ID, its parts and its policy.
		if h.At != h.AtCgroup {
			h.Shared.Call(t, "detach", c.ID).Want(t, 0)
			h.Shared.Call(t, append([]string{"attach", "--task", c.ID, "--policy", h.PolicyFile(t, specOf(u, "", "GET /*"))}, c.Flags()...)...).Want(t, 0)
			c.want(t, head("GET /"), "403 ", "wrong-key")
		}
	})
}

func TestTheUpstreamIsNotReachedDirectly(t *testing.T) {
	eachPoint(t, func(t *testing.T) {
		u, far := h.NewUpstream(t), h.Watch(t)
		result, task := h.Shared.Exec(t, specOf(u, `egress: {allow: ["*.ok.test", ok.test]}`, "GET /*"),
			fmt.Sprintf("probe try https://ok.test https://%s https://%[1]s@ok.test", u.Host))
		result.Want(t, 0, "reached https://ok.test", "refused https://"+u.Host+"@")
		wantNothingAt(t, u)
		task.WantEvent(t, "egress denied gateway-only 443 "+u.Host)
		if label, _, _ := strings.Cut(u.Host, "."); far.Saw(label+".ok") || far.Saw(label+"\x02ok") || !far.SawTo(bed.V4.OK, 443) && !far.SawTo(bed.V6.OK, 443) {
			t.Error("the upstream's name left, or the control did not")
		}
	})
}

func TestAnswersGiveNothingAway(t *testing.T) {
	u := h.NewUpstream(t)
	u.HandleFunc("/echo", func(w http.ResponseWriter, r *http.Request) {
		key := r.Header.Get("X-Api-Key")
		for name, value := range map[string]string{"X-Echo": key, "Set-Cookie": "session=1", "Content-Encoding": "gzip", "Trailer": "X-Later"} {
			w.Header().Set(name, value)
		}
		packed := gzip.NewWriter(w)
		fmt.Fprint(packed, "your key is ", key)
		_ = packed.Close()
		w.Header().Set("X-Later", key)
	})
	u.HandleFunc("/moved", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Link", "<https://"+u.Host+"/page?n=2>; rel=next")
		http.Redirect(w, r, r.FormValue("to"), http.StatusFound)
	})
	u.HandleFunc("/garbled", func(w http.ResponseWriter, r *http.Request) {
		conn, _, _ := http.NewResponseController(w).Hijack()
		fmt.Fprintln(conn, r.Header.Get("X-Api-Key"))
		_ = conn.Close()
	})
	c, far := newCaller(t, specOf(u, "", "GET /*")), h.Watch(t)
	echoed := c.want(t, head("GET /echo")+"Accept-Encoding: gzip, br\n", "your key is ***", "X-Echo:[***", "X-Later:[***")
	c.want(t, head("GET /moved?to=https://other.test/"), "302 ", "Location:[https://other.test/]", "<"+c.base.String()+"/page?n=2>")
	c.want(t, head("GET /moved?to=/there"), "Location:["+c.base.String()+"/there]")
	garbled := c.want(t, head("GET /garbled"), "502 ", "not HTTP")
	c.WantEvent(t, "request allowed upstream-failed")
	if wantNoSecretIn(t, echoed, garbled); strings.Contains(echoed, "session") || strings.Contains(strings.Join(u.Heads(), ""), "GET /there") || far.SawTo(bed.V4.Other, 0) || far.SawTo(bed.V6.Other, 0) || far.Saw(h.Secret) {
		t.Error("it passed on a cookie, followed a redirect, or sent the secret in the clear")
	}

	// The bed's certificate is not for this name.
	h.Bed.DNS.Point("impostor.test", bed.V4.OK, bed.V6.OK)
	h.Bed.Web.HandleFunc("impostor.test/", func(http.ResponseWriter, *http.Request) { t.Error("an impostor got the request") })
	u.Host = "impostor.test"
	newCaller(t, specOf(u, "", "GET /*")).want(t, head("GET /"), "502 ", "certificate is valid for")
}
