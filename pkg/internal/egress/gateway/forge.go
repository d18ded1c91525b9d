package gateway

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"reflect"
	"slices"
	"strings"

	"github.com/seamwall/seamwall/pkg/event"
	"github.com/seamwall/seamwall/pkg/internal/egress/gateway/github"
	"github.com/seamwall/seamwall/pkg/internal/egress/gateway/gitpush"
	"github.com/seamwall/seamwall/pkg/policy"
)

// mentions reports whether a server could find a word in the request's path, however it is spelt.
func (x *exchange) mentions(word string) bool {
	path, _ := url.PathUnescape(x.request.Path) // NormalPath has tried it
	return strings.Contains(strings.ToLower(path), word)
}

func (x *exchange) isPushFor(c *policy.Credential) bool {
	return c.Git != nil && x.request.Method != http.MethodGet && x.request.Method != http.MethodHead && x.mentions(gitpush.Service)
}

// isGraphQLFor leaves out what is below a repository, where a file or a label may have that name.
func (x *exchange) isGraphQLFor(c *policy.Credential) bool {
	return c.GitHub != nil && x.mentions("graphql") && !strings.HasPrefix(strings.TrimPrefix(x.request.Path, "/api/v3"), "/repos/")
}

// isHeldOtherwiseBy reports whether the body has been judged under other rules than a new credential has.
func (x *exchange) isHeldOtherwiseBy(next *policy.Credential) bool {
	c := x.route.credential
	return x.isPushFor(next) && !reflect.DeepEqual(c.Git, next.Git) || x.isGraphQLFor(next) && !reflect.DeepEqual(c.GitHub, next.GitHub)
}

// judgeBody reads as much of a body as the credential has rules for, and puts that back.
func (x *exchange) judgeBody(r *http.Request, ask github.Asker) *refusal {
	c := x.route.credential
	switch {
	case !x.isPushFor(c) && !x.isGraphQLFor(c):
		return nil
	case r.Header.Get("Content-Encoding") != "":
		return refuse(event.ReasonBadRequest, "its body is compressed, and has to be read. Send it as it is.")
	case !x.isPushFor(c) && (r.Method != http.MethodPost || x.query != ""):
		return refuse(event.ReasonBadRequest, "a GraphQL request goes in the body of a POST, with no query in its URL.")
	}
	select { // a body that is being judged takes many times its size
	case x.conn.gateway.judging <- struct{}{}:
		defer func() { <-x.conn.gateway.judging }()
	case <-r.Context().Done():
		return refuse(event.ReasonRevoked, "it was cut while it waited its turn.")
	}
	if x.isPushFor(c) {
		return x.judgePush(r, c.Git)
	}
	content, err := io.ReadAll(io.LimitReader(r.Body, github.MaxBody+1))
	if err != nil {
		return refuse(event.ReasonBadRequest, "its body is malformed.")
	}
	request, err := github.Judge(content, c.GitHub.Repositories)
	if err == nil {
		err = request.VetIDs(c.GitHub.Repositories, ask)
	}
	if why := (*refusal)(nil); errors.As(err, &why) {
		return why
	} else if err != nil {
		why = refuse(event.ReasonOtherProject, "%v. Credential %s is for the pull requests and issues of %s.", err, c.Name, strings.Join(c.GitHub.Repositories, ", "))
		why.detail = err.Error()
		return why
	}
	r.Header.Set("Content-Type", "application/json")
	r.Body, r.ContentLength, r.TransferEncoding = io.NopCloser(bytes.NewReader(request.Body)), int64(len(request.Body)), nil
	return nil
}

func (x *exchange) judgePush(r *http.Request, rules *policy.Git) *refusal {
	push, err := gitpush.Read(r.Body)
	if err != nil {
		return refuse(event.ReasonBadRequest, "%v.", err)
	}
	faults := push.Judge(rules)
	if faults == nil {
		r.Body = struct {
			io.Reader
			io.Closer
		}{io.MultiReader(bytes.NewReader(push.Raw), r.Body), r.Body}
		return nil
	}
	_, _ = io.Copy(io.Discard, r.Body) // git reads no answer before it has sent its objects
	first := slices.IndexFunc(faults, func(fault string) bool { return fault != "" })
	why := refuse(event.ReasonRefNotAllowed, "%s.", faults[first])
	why.answer, why.detail = push.Refusal(faults), fmt.Sprintf("%.200s: %s", push.Commands[first].Ref, faults[first])
	return why
}

// asker sends the gateway's own questions where a request is going, with its secret.
func (x *exchange) asker(ctx context.Context, transport http.RoundTripper, upstream *url.URL, key string) github.Asker {
	return func(question []byte) ([]byte, error) {
		request, err := http.NewRequestWithContext(ctx, http.MethodPost, upstream.String(), bytes.NewReader(question))
		if err != nil {
			return nil, err
		}
		request.Header.Set("Content-Type", "application/json")
		request.Header.Set(x.route.credential.Header, key)
		if why := x.spend(ctx, len(question)); why != nil {
			return nil, why
		}
		response, err := transport.RoundTrip(request)
		if err == nil {
			defer response.Body.Close()
			return io.ReadAll(io.LimitReader(response.Body, github.MaxBody))
		} else if why := (*refusal)(nil); errors.As(context.Cause(ctx), &why) || errors.As(err, &why) {
			return nil, why
		}
		return nil, &refusal{reason: event.ReasonUpstreamFailed, status: http.StatusBadGateway, text: "the upstream could not be asked what it acts on: " + explain(ctx, err)}
	}
}
