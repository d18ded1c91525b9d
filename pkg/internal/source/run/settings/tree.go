package settings

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/seamwall/seamwall/pkg/internal/secret"
	"github.com/seamwall/seamwall/pkg/internal/source/run/profile"
	"github.com/seamwall/seamwall/pkg/internal/text"
)

func (j *job) tree(hosts, tasks string) (string, error) {
	o, err := Parse(j.Format, hosts)
	if err != nil {
		return "", err
	}
	j.Changed = secret.In(hosts) // in a comment, it may be
	copied := j.object(o, "")
	if own, err := Parse(j.Format, tasks); err == nil { // or else the task starts afresh
		j.keepOwn(copied, own, "")
	}
	for _, key := range slices.Sorted(maps.Keys(j.Set)) {
		copied.Set(key, j.withEarlier(copied, key, j.Set[key]))
	}
	index := 0
	for _, key := range slices.Sorted(maps.Keys(j.Add)) {
		switch more := j.Add[key].(type) {
		case []any:
			earlier, _ := copied.get(key).([]any)
			index = len(earlier)
			copied.Set(key, append(earlier, more...))
		case map[string]any:
			if _, has := copied.get(key).(*Object); !has {
				copied.Set(key, newObject())
			}
			for name, value := range more { // Codex knows a hook by its file and its place in the list
				copied.get(key).(*Object).put(strings.NewReplacer("$file", j.Place, "$index", fmt.Sprint(index)).Replace(name), ordered(value))
			}
		}
	}
	return copied.Encode(j.Format)
}

// withEarlier has a list go after the last few items that are there, which another task may still need.
func (j *job) withEarlier(o *Object, key string, value any) any {
	const kept = 15
	earlier, _ := o.get(key).([]any)
	if items, is := value.([]any); is && len(j.Own) > 0 {
		return slices.Concat(earlier[max(len(earlier)-kept, 0):], items)
	}
	return value
}

func (j *job) keepOwn(copied, own *Object, prefix string) {
	for _, name := range own.keys {
		inner, isObject := own.values[name].(*Object)
		into, has := copied.values[name].(*Object)
		if !has {
			into = newObject()
		}
		if isObject {
			j.keepOwn(into, inner, prefix+name+".")
		}
		if isOwn := j.selects(j.Own, prefix+name); isObject && (isOwn || len(into.keys) > 0) {
			copied.put(name, into)
		} else if isOwn {
			copied.put(name, own.values[name])
		}
	}
}

func (j *job) object(o *Object, key string) *Object {
	if j.takes(key) {
		j.servers(o, key)
	}
	copied := newObject()
	for _, name := range o.keys {
		if value, keep := j.value(o.values[name], strings.TrimPrefix(key+"."+name, "."), name); keep {
			copied.put(j.mask(key, name), value)
		}
	}
	for _, given := range j.inherited {
		if name, isOwn := strings.CutPrefix(given, key+".env."); isOwn && j.Inherit != "" {
			listed, _ := copied.values[j.Inherit].([]any)
			copied.put(j.Inherit, append(listed, name))
		}
	}
	return copied
}

// value takes the name of the member that it is, or of the flag that comes before it.
func (j *job) value(value any, key, name string) (_ any, keep bool) {
	switch value := value.(type) {
	case *Object:
		copied := j.object(value, key)
		return copied, len(copied.keys) > 0 || j.takes(key)
	case []any:
		items := []any{}
		for i, item := range value {
			flag := ""
			if i > 0 {
				flag, _ = value[i-1].(string)
			}
			if s, is := item.(string); is && strings.HasPrefix(flag, "-") && !strings.Contains(flag, "=") && secret.Is(flag, s) {
				item = secret.Withheld
				j.withhold(key)
			}
			if item, keep := j.value(item, key, map[bool]string{true: name}[secret.IsName(name)]); keep {
				items = append(items, item)
			}
		}
		return items, j.takes(key)
	case string:
		// Variables and headers have any names at all.
		if parent := strings.TrimSuffix(key, "."+name); text.Selects([]string{"*env", "*environment", "*headers"}, parent) && secret.LooksRandom(value) {
			name = "token"
		}
		return j.setting(key, name, value)
	case nil, bool:
		return value, j.takes(key)
	}
	_, keep = j.setting(key, name, fmt.Sprint(value))
	return value, keep
}

// servers puts tokens in place of the logins in an object that describes a server.
func (j *job) servers(o *Object, key string) {
	for _, s := range j.Servers {
		if !text.MatchGlob(s.At, key) {
			continue
		}
		url := j.urlOf(o, key, s)
		if url == "" {
			continue
		}
		lent := false
		for _, member := range s.Headers {
			if headers, is := o.values[member].(*Object); is {
				for _, name := range headers.keys {
					if value, is := headers.values[name].(string); is && !lent && (secret.IsName(name) || secret.LooksRandom(value) || secret.In(value)) {
						token := j.header(url, name, value)
						headers.values[name], lent = cmp.Or(token, value), token != ""
					}
				}
			}
		}
		for _, member := range slices.Concat(s.Key, s.Variable) {
			value, _ := o.values[member].(string)
			login := Login{URL: url, Header: s.Header, Secret: value}
			if slices.Contains(s.Variable, member) && value != "" {
				login.Variable, login.Secret = value, j.host.Getenv(value)
			}
			if !lent {
				token := j.lend(login)
				if lent = token != ""; lent && login.Variable == "" {
					o.values[member] = token
				}
			}
		}
		if !lent && !j.Registry && !secret.In(url) && !slices.ContainsFunc(strings.Split(url, "/"), secret.LooksRandom) {
			j.host.Lend(Login{URL: url})
		}
	}
}

// urlOf falls back on what an earlier file had under the same key, as Cargo keeps its tokens apart.
func (j *job) urlOf(o *Object, key string, s profile.Server) (url string) {
	for _, member := range s.URL {
		value, _ := o.values[member].(string)
		if member == "." {
			value = key[min(strings.IndexByte(s.At+"*", '*'), len(key)):]
		}
		url = cmp.Or(url, value)
	}
	if strings.HasPrefix(url, "//") {
		url = "https:" + url
	}
	if j.urls == nil {
		j.urls = map[string]string{}
	}
	known := strings.Join(s.URL, " ") + " " + key
	if url = strings.TrimPrefix(url, "sparse+"); j.Registry {
		url = cmp.Or(url, j.urls[known])
		j.urls[known] = url
	}
	return url
}

// header returns the value that stands for a header's, or "".
func (j *job) header(url, name, value string) string {
	login := Login{URL: url, Header: strings.ToLower(name), Secret: value}
	if scheme, rest, found := strings.Cut(value, " "); found {
		login.Prefix, login.Secret = scheme+" ", rest
	}
	if token := j.lend(login); token != "" {
		return login.Prefix + token
	}
	return ""
}
