package gateway

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"github.com/seamwall/seamwall/pkg/event"
	"github.com/seamwall/seamwall/pkg/policy"
)

const maxHeaders = 128

func linesOf(header http.Header) (lines int) {
	for _, values := range header {
		lines += len(values)
	}
	return lines
}

// judge fills in where a request goes, as far as it gets.
func (x *exchange) judge(r *http.Request, now *rules) *refusal {
	target, query, _ := strings.Cut(r.RequestURI, "?")
	x.request, x.query = policy.Request{Method: r.Method, Path: r.URL.EscapedPath()}, query
	locate, judge := x.locateBelowBase, x.judgeBelowBase
	if x.conn.isToHost() {
		locate, judge = x.locateAtHost, x.judgeAtHost
	}
	ambiguous, why := x.conn.heads.isAmbiguous(r), locate(r, target, now)
	switch upgrade := r.Header.Get("Upgrade"); {
	case !strings.HasPrefix(target, "/"):
		return refuse(event.ReasonBadRequest, "this is no proxy. Ask for the URL directly, and add its host to no_proxy.")
	case why != nil:
		return why
	case linesOf(r.Header) > maxHeaders:
		return refuse(event.ReasonBadRequest, "it has more than %d headers.", maxHeaders)
	case ambiguous:
		return refuse(event.ReasonBadRequest, "its head could be read in two ways. Send one Content-Length or one Transfer-Encoding, and fold no line.")
	case r.Method == policy.WebSocket:
		return refuse(event.ReasonBadRequest, "that is no method.")
	case strings.EqualFold(upgrade, "websocket") && r.Method == http.MethodGet:
		x.request.Method = policy.WebSocket
	case upgrade != "" && upgrade != "h2c": // which is an offer, and is passed over
		return x.refuseUpgrade(refuse(event.ReasonBadRequest, "of upgrades, only a WebSocket can be forwarded."))
	}
	if why := x.conn.gateway.forbidden(now, x.to, netip.Addr{}); why != nil {
		return why
	}
	if normal, err := policy.NormalPath(x.request.Path); err == nil {
		x.request.Path = normal
	} else if why := refuse(event.ReasonBadRequest, "the path %v. Send it in its plain form.", err); !x.conn.isToHost() || !x.waive(why) {
		return why
	}
	if why = judge(r, now); why != nil && why != challenge && x.request.Method == policy.WebSocket {
		return x.refuseUpgrade(why)
	}
	return why
}

// refuseUpgrade gives the status after which clients go on without one, and do not try again.
func (x *exchange) refuseUpgrade(why *refusal) *refusal {
	if x.conn.isToHost() {
		why.status = http.StatusUpgradeRequired
	}
	return why
}

var ownHosts = []string{OnLoopback.String(), OverLink.String(), fmt.Sprint("localhost:", OnLoopback.Port())}

func (x *exchange) locateBelowBase(r *http.Request, target string, now *rules) *refusal {
	name, rest, _ := strings.Cut(strings.TrimLeft(target, "/"), "/")
	if named := now.routes[name]; named != nil && named.credential.Env.URL != "" {
		x.route = named
		x.to, x.request.Path, x.request.Loose = x.route.to, "/"+rest, true
	}
	if !slices.Contains(ownHosts, r.Host) {
		return refuse(event.ReasonBadRequest, "the Host header is not that of the base URL. Leave it as the client sets it.")
	} else if x.route != nil {
		return nil
	}
	var bases []string
	for _, name := range slices.Sorted(maps.Keys(now.routes)) {
		if variable := now.routes[name].credential.Env.URL; variable != "" {
			bases = append(bases, "$"+variable)
		}
	}
	return refuse(event.ReasonRequestNotAllowed, "its URL does not begin with one of this task's base URLs: %s.", cmp.Or(strings.Join(bases, ", "), "it has none"))
}

func (x *exchange) judgeBelowBase(r *http.Request, now *rules) *refusal {
	c := x.route.credential
	keys, query, why := keysIn(r.Header, x.query, c.Header)
	switch x.query = query; {
	case why != nil:
		return why
	case len(keys) == 0 && x.route.asksForPassword():
		return challenge
	case len(keys) == 0 || !x.route.takesAll(keys):
		return x.route.wrongKey()
	case x.request.Method == policy.WebSocket && !c.Takes(x.request):
		return refuse(event.ReasonBadRequest, "credential %s allows no WebSocket there. Use plain or streaming HTTP.", c.Name)
	}
	return x.judgeWithSecret(now)
}

// judgeWithSecret is for a request that bears the token of its route.
func (x *exchange) judgeWithSecret(now *rules) *refusal {
	c := x.route.credential
	if now.host(x.to).Reason == event.ReasonDenyRule {
		return refuse(event.ReasonDenyRule, "%s. Trying again will not help; ask your operator.", event.ReasonDenyRule.Meaning())
	}
	// A proxy would be asked for such an address, and so it would never be dialled.
	if addr, err := netip.ParseAddr(x.to.name); err == nil {
		if why := x.route.vet(now, x.to, netip.AddrPortFrom(addr, x.to.port)); why != nil {
			return why
		}
	}
	if c.Takes(x.request) {
		return nil
	}
	return x.notAllowed("credential "+c.Name, c.Allow, "that credential's allow")
}

// notAllowed quotes only a path in its normal form, which holds nothing that a terminal or a page would act on.
func (x *exchange) notAllowed(who string, allowed []string, where string) *refusal {
	advice := "ask your operator if you need more"
	if rule := x.request.Rule(); x.credential() == nil && x.request.IsGitFetch() {
		advice = "your operator can allow " + x.to.String() + " by its name, which opens reads and fetches with no login"
	} else if rule != "" {
		advice = fmt.Sprintf("your operator can add %q to %s", rule, where)
	}
	return refuse(event.ReasonRequestNotAllowed, "%s does not allow that method and path. It allows: %s. This is policy, and trying again will not help; %s.",
		who, cmp.Or(strings.Join(allowed, "; "), "nothing"), advice)
}

func (x *exchange) scheme() string {
	if x.conn.isToHost() && x.conn.name == "" {
		return "http"
	}
	return "https"
}

// suits reports whether a port takes the request's scheme.
func (x *exchange) suits(s policy.Service) bool {
	return x.conn.name != "" && s.TLS || x.conn.name == "" && s.HTTP
}

func (r *rules) routesTo(to endpoint) (routes []*route) {
	for _, c := range r.Credentials {
		if own := r.routes[c.Name]; own.to == to {
			routes = append(routes, own)
		}
	}
	return routes
}

func (x *exchange) locateAtHost(r *http.Request, target string, now *rules) *refusal {
	named, port := parseEndpoint(r.Host, x.conn.Asked.Port()), x.conn.Asked.Port()
	x.route, x.to = now.keyless, endpoint{x.conn.name, port}
	if strings.HasPrefix(target, "/") {
		x.request.Path = target
	}
	if key := now.Addresses.Hosts[x.conn.Asked.Addr()].Key; x.conn.name == "" { // the address stands for its TLS
		if x.to.name = key; key == "*" || strings.HasPrefix(key, "*") && strings.HasSuffix(named.name, key[1:]) {
			x.to.name = named.name
		}
	}
	if also := r.Header["Host"]; named != x.to || len(also) > 0 && !slices.Equal(also, []string{r.Host}) {
		return refuse(event.ReasonBadRequest, "the Host header is not the name that the connection was made to. Leave it as the client sets it.")
	}
	return nil
}

func (x *exchange) judgeAtHost(r *http.Request, now *rules) *refusal {
	s := now.host(x.to)
	if s.Reason == event.ReasonNameNotAllowed { // not even audit mode makes the gateway a way to any name
		return refuse(s.Reason, "the gateway does not answer for that name.")
	}
	var headers []string
	routes := now.routesTo(x.to)
	if x.conn.name == "" { // a secret goes only over TLS
		routes = nil
	}
	for _, own := range routes {
		headers = append(headers, own.credential.Header)
	}
	headers = append(headers, usualKeyHeaders...)
	keys, query, why := keysIn(r.Header, x.query, headers...)
	why, x.keyed = cmp.Or(why, vetForm(r, x.request.Method)), len(keys) > 0 && len(routes) == 0
	bearer := slices.IndexFunc(routes, func(own *route) bool { return len(keys) > 0 && own.takesAll(keys) })
	switch {
	case bearer >= 0 && (why != nil || x.waived.Load() != nil):
		x.route = routes[bearer]
		return cmp.Or(why, x.waived.Load())
	case bearer >= 0 && (routes[bearer].credential.Takes(x.request) || !s.Gateway || !s.Takes(x.request)):
		x.route, x.query = routes[bearer], query
		return x.judgeWithSecret(now)
	case why != nil:
	case bearer < 0 && len(routes) > 0 && len(keys) > 0:
		why = routes[0].wrongKey()
	default:
		if why = x.judgeKeyless(r, s, routes); why == nil && len(routes) > 0 {
			x.query = query
			dropUnsafe(r.Header, headers...)
		}
	}
	if why == nil || why != challenge && x.waive(why) {
		return nil
	}
	return why
}

// judgeKeyless takes the routes of the host's credentials.
func (x *exchange) judgeKeyless(r *http.Request, s policy.Service, routes []*route) *refusal {
	couldBear := slices.IndexFunc(routes, func(own *route) bool { return own.credential.Takes(x.request) })
	isFetch := r.Method != http.MethodPost || x.request.Matches(s.Requests) || r.Header.Get("Content-Type") == "application/x-git-upload-pack-request"
	switch {
	case !s.Allowed:
		return refuse(s.Reason, "this task's policy does not allow that host and port.")
	case !s.Gateway:
		return refuse(event.ReasonRevoked, "this task's policy has changed. Connect again.")
	case !x.suits(s):
		return refuse(event.ReasonNoName, "this port is not for %s.", x.scheme())
	case s.Takes(x.request) && isFetch:
		return nil
	case couldBear >= 0 && routes[couldBear].asksForPassword():
		return challenge
	case couldBear >= 0:
		return routes[couldBear].wrongKey()
	}
	allowed := s.Requests
	if s.Reads {
		allowed = append(slices.Clip(allowed), "reads")
	}
	return x.notAllowed("with no key, "+x.to.name, allowed, "the requests of a rule for that name")
}

// Headers with which a server would act on another method, path or host than was judged.
var overrides = []string{"xhttpmethod", "xhttpmethodoverride", "xmethodoverride", "xoriginalurl", "xoriginaluri", "xrewriteurl", "xforwardedhost", "xoriginalmethod", "xforwardedmethod", "xforwardeduri"}

// vetForm refuses what a server could take for another request.
func vetForm(r *http.Request, method string) *refusal {
	if (r.Method == http.MethodGet || r.Method == http.MethodHead) && r.ContentLength != 0 {
		return refuse(event.ReasonBadRequest, "a %s has no body.", method)
	}
	for name := range r.Header {
		if name[0] == 'X' && slices.Contains(overrides, plainName(name)) {
			return refuse(event.ReasonBadRequest, "a header names another method, path or host. Send the request as what it is.")
		}
	}
	return nil
}
