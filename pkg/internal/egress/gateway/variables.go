package gateway

import (
	"cmp"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/seamwall/seamwall/pkg/client"
	"github.com/seamwall/seamwall/pkg/internal/egress/gateway/trust"
	"github.com/seamwall/seamwall/pkg/policy"
)

const tokenPrefix = "seamwall_"

// NewSeed returns what a new task's tokens and CA are made from.
func NewSeed() string { return rand.Text() }

// HasOwnStack reports whether a container runtime, by its name, keeps its sockets from the node's kernel.
func HasOwnStack(runtime string) bool {
	return slices.ContainsFunc([]string{"runsc", "gvisor", "kata"}, func(name string) bool { return strings.Contains(runtime, name) })
}

// tokenIn returns the token in a variable, which is that of the first credential to name it.
func tokenIn(seed string, credentials []policy.Credential, variable string) string {
	return tokenOf(seed, credentials[slices.IndexFunc(credentials, func(c policy.Credential) bool { return c.Env.Token == variable })].Name)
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
		if variables[c.Env.Token] = tokenIn(access.Seed, credentials, c.Env.Token); c.Env.URL != "" {
			variables[c.Env.URL] = fmt.Sprintf("http://%s/%s%s", address, c.Name, c.Path())
		}
	}
	return variables
}

// Setup returns all the variables to set in the environment of a task that uses the gateway. It takes
// those of its credentials, and the folder in which it has the files that trust its CA.
func Setup(spec *policy.Spec, tokens map[string]string, trustDir string, env []string) map[string]string {
	variables := trust.Variables(trustDir, env)
	maps.Copy(variables, aroundProxy(spec, env))
	maps.Copy(variables, forGit(spec, env))
	maps.Copy(variables, tokens)
	return variables
}

// aroundProxy keeps an environment's proxy out of the way to the gateway.
func aroundProxy(spec *policy.Spec, env []string) map[string]string {
	if !slices.ContainsFunc(env, func(pair string) bool {
		name, value, _ := strings.Cut(strings.ToLower(pair), "=")
		return value != "" && slices.Contains([]string{"http_proxy", "https_proxy", "all_proxy"}, name)
	}) {
		return nil
	}
	hosts := []string{OnLoopback.Addr().String(), OverLink.Addr().String()}
	p := policy.New("setup")
	p.Spec = *spec
	if ev, err := policy.NewEvaluator(p, nil); err == nil { // or else no task starts
		for _, h := range ev.Hosts() {
			hosts = append(hosts, cmp.Or(strings.TrimPrefix(h.Key, "*"), "*"))
		}
	}
	variables := map[string]string{}
	for name, other := range map[string]string{"no_proxy": "NO_PROXY", "NO_PROXY": "no_proxy"} {
		list := cmp.Or(trust.Getenv(env, name), trust.Getenv(env, other))
		for _, host := range hosts {
			if list == "*" || host == "*" {
				list = "*"
			} else if !slices.Contains(strings.Split(list, ","), host) {
				list = strings.TrimPrefix(list+","+host, ",")
			}
		}
		variables[name] = list
	}
	return variables
}

// forGit has git give each upstream the task's token, and ask none of the user's helpers.
func forGit(spec *policy.Spec, env []string) map[string]string {
	var settings [][2]string
	credentials := slices.Clone(spec.Credentials)
	slices.SortStableFunc(credentials, func(a, b policy.Credential) int { return len(a.Upstream) - len(b.Upstream) }) // the last that matches counts
	for _, c := range credentials {
		if key := "credential." + c.Upstream + ".helper"; c.IsForGit() {
			helper := fmt.Sprintf(`!f() { echo username=task; echo "password=$%s"; }; f`, c.Env.Token)
			settings = append(settings, [2]string{key, ""}, [2]string{key, helper})
		}
	}
	return GitSettings(env, settings)
}

// GitSettings returns the variables that give git more settings than an environment does already.
func GitSettings(env []string, settings [][2]string) map[string]string {
	variables := map[string]string{}
	count, _ := strconv.Atoi(trust.Getenv(env, "GIT_CONFIG_COUNT")) // mostly, it is not set
	for _, setting := range settings {
		variables[fmt.Sprint("GIT_CONFIG_KEY_", count)], variables[fmt.Sprint("GIT_CONFIG_VALUE_", count)] = setting[0], setting[1]
		count++
		variables["GIT_CONFIG_COUNT"] = strconv.Itoa(count)
	}
	return variables
}

// Environ returns an environment with the variables in place of any that it has by their names.
func Environ(variables map[string]string, env []string) []string {
	env = slices.DeleteFunc(slices.Clone(env), func(pair string) bool {
		name, _, _ := strings.Cut(pair, "=")
		_, replaced := variables[name]
		return replaced
	})
	for _, name := range slices.Sorted(maps.Keys(variables)) {
		env = append(env, name+"="+variables[name])
	}
	return env
}
