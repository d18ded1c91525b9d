package gateway

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/seamwall/seamwall/pkg/client"
	"github.com/seamwall/seamwall/pkg/policy"
)

// Where tasks find the gateway. Running tasks hold these in their variables, so they never change.
var (
	// OnLoopback is for a task whose sockets are the node's kernel's. BPF redirects it, so nothing listens there.
	OnLoopback = netip.MustParseAddrPort("127.0.0.1:977")
	// OverLink is for a task that is seen only at a link. Only root can listen on its port.
	OverLink = netip.MustParseAddrPort("169.254.77.77:977")
)

const tokenPrefix = "seamwall_"

// NewSeed returns what a new task's tokens are made from.
func NewSeed() string { return rand.Text() }

// HasOwnStack reports whether a container runtime, by its name, keeps its sockets from the node's kernel.
func HasOwnStack(runtime string) bool {
	return slices.ContainsFunc([]string{"runsc", "gvisor", "kata"}, func(name string) bool { return strings.Contains(runtime, name) })
}

func tokenOf(seed, credential string) string {
	mac := hmac.New(sha256.New, []byte(seed))
	mac.Write([]byte(credential))
	return fmt.Sprintf("%s%.20x", tokenPrefix, mac.Sum(nil))
}

// Variables returns each credential's base URL and token, under the names that its policy gives them.
func Variables(credentials []policy.Credential, access client.Gateway) map[string]string {
	if len(credentials) == 0 {
		return nil
	}
	variables, address := map[string]string{}, OnLoopback
	if access.OverLink {
		address = OverLink
	}
	for _, c := range credentials {
		variables[c.Env.URL], variables[c.Env.Token] = fmt.Sprintf("http://%s/%s%s", address, c.Name, c.Path()), tokenOf(access.Seed, c.Name)
	}
	return variables
}

// AroundProxy returns the variables with what keeps an environment's proxy out of the way to the gateway.
func AroundProxy(variables map[string]string, env []string) map[string]string {
	set, proxied := map[string]string{}, false
	for _, pair := range env {
		name, value, _ := strings.Cut(pair, "=")
		set[name], proxied = value, proxied || value != "" && slices.Contains([]string{"http_proxy", "https_proxy", "all_proxy"}, strings.ToLower(name))
	}
	if len(variables) == 0 || !proxied {
		return variables
	}
	variables = maps.Clone(variables)
	for name, other := range map[string]string{"no_proxy": "NO_PROXY", "NO_PROXY": "no_proxy"} {
		list, found := set[name]
		if !found {
			list = set[other]
		}
		for _, address := range []netip.AddrPort{OnLoopback, OverLink} {
			if host := address.Addr().String(); list != "*" && !slices.Contains(strings.Split(list, ","), host) {
				list = strings.TrimPrefix(list+","+host, ",")
			}
		}
		variables[name] = list
	}
	return variables
}

// Environ returns an environment with the variables in place of any that it has by their names.
func Environ(variables map[string]string, env []string) []string {
	variables = AroundProxy(variables, env)
	env = slices.DeleteFunc(slices.Clone(env), func(pair string) bool {
		name, _, _ := strings.Cut(pair, "=")
		return variables[name] != ""
	})
	for _, name := range slices.Sorted(maps.Keys(variables)) {
		env = append(env, name+"="+variables[name])
	}
	return env
}
