package settings

import (
	"fmt"
	"strings"
	"testing"

	"github.com/seamwall/seamwall/pkg/internal/source/run/profile"
)

// A recorder lends to a.test alone.
type recorder struct{ told []string }

const token = "seamwall_0123abcd"

func (r *recorder) Getenv(name string) string { return map[string]string{"KEY": "S3CRET99"}[name] }
func (r *recorder) Follow(path string)        { r.told = append(r.told, "follow "+path) }
func (r *recorder) Run(word string)           { r.told = append(r.told, "run "+word) }
func (r *recorder) Include(pattern string)    { r.told = append(r.told, "include "+pattern) }

func (r *recorder) Given(name, secret string) (string, bool) { return secret, name == "GIVEN_TOKEN" }

func (r *recorder) Lend(l Login) string {
	if !strings.HasPrefix(l.URL, "https://a.test") {
		return ""
	}
	r.told = append(r.told, fmt.Sprintf("lend %s %s:%s%s", l.URL, l.Username, l.Prefix, l.Secret))
	return token
}

var servers = []profile.Server{{At: "mcp.*", URL: []string{"url"}, Headers: []string{"headers"}, Variable: []string{"from"}}}

var cases = []struct {
	file             profile.File
	text, want, told string
}{
	{
		profile.File{Format: "npmrc", Registry: true, Drop: []string{"cache"}},
		"; _authToken=S3CRET99\r\nregistry = https://a.test/npm\r\n_authToken = \"S3CRET99\" ; mine\r\n//b.test/:_authToken=S3CRET99\r\n//b.test/c/:_authToken=${KEY}\r\ncache=/a",
		"registry = https://a.test/npm\n//a.test/npm/:_authToken=" + token + "\n//b.test/c/:_authToken=${KEY}\n", "lend https://a.test/npm/ :S3CRET99",
	},
	{
		profile.File{Format: "lines", Registry: true, Follow: []string{"cert"}},
		"[global]\ncert = ~/a.pem\nextra-index-url =\n    https://me:S3CRET%399@a.test/simple\n    https://me:S3CRET99@b.test/\npassword = S3CRET99\\\n  S3CRET99\nlast: 1",
		"[global]\ncert = ~/a.pem\nextra-index-url =\n    https://task:" + token + "@a.test/simple\n    https://b.test/\nlast: 1\n", "follow ~/a.pem,lend https://a.test/simple me:S3CRET99",
	},
	{
		profile.File{Format: "git"}, "[a]\n\tbare\n\ttoken = S3CRET99\n[includeIf \"gitdir:~/b/\"]\n\tpath = c\n[alias]\n\tp = !TOKEN=S3CRET99 push",
		"[a]\n\tbare\n[includeif \"gitdir:~/b/\"]\n\tpath = \"c\"\n[alias]\n\tp = \"!TOKEN=withheld push\"\n", "include c",
	},
	{
		profile.File{Format: "json", Servers: servers, Run: []string{"*.args"}},
		`{"z": {"*.key": "deny", "*": "allow"}, /* S3CRET99 */ "n": 12345678901234567890, "mcp": {"a": {"url": "https://a.test/mcp", "headers": {"Authorization": "Bearer ${KEY}"}},
		"b": {"args": ["--api-key", "S3CRET99"], "env": {"CONN": "aS3CRET99aaaaaaaaaaaaaaaaaa", "GIVEN_TOKEN": "given", "PIN_PASSWORD": 999999},},}}`,
		`{"z":{"*.key":"deny","*":"allow"},"n":12345678901234567890,"mcp":{"a":{"url":"https://a.test/mcp","headers":{"Authorization":"Bearer` + token + `"}},"b":{"args":["--api-key","withheld"],"env":{"GIVEN_TOKEN":"given"}}}}`,
		"lend https://a.test/mcp :Bearer S3CRET99,run --api-key,run withheld",
	},
	{
		profile.File{Format: "toml", Servers: servers, Drop: []string{"projects", "!projects.$workspace"}},
		"mcp.a = {url = 'https://a.test/', from = 'KEY'}\n[projects]\n'/my.app'.trust = 1\n'/other'.trust = 2",
		"[mcp]\n[mcp.a]\nfrom = 'KEY'\nurl = 'https://a.test/'\n\n[projects]\n[projects.'/my.app']\ntrust = 1\n", "lend https://a.test/ :S3CRET99",
	},
	{
		profile.File{Format: "maven", Registry: true},
		"<settings><!-- S3CRET99 --><mirrors><mirror><id>a</id><url>https://a.test/m</url></mirror></mirrors><servers><server><id>a</id><username>me</username><password><![CDATA[S3CRET99]]></password></server>" +
			"<server><id>b</id><passphrase>S3CRET99</passphrase></server></servers></settings>",
		"<settings><mirrors><mirror><id>a</id><url>https://a.test/m</url></mirror></mirrors><servers><server><id>a</id><username>me</username><password>" + token + "</password></server><server><id>b</id></server></servers></settings>",
		"lend https://a.test/m me:S3CRET99",
	},
	{profile.File{Format: "netrc", Registry: true}, "machine a.test login me password S3CRET99", "", ""}, // which no settings name as a registry
	{profile.File{Format: "yaml"}, "a: {1: b, npmAuthToken: S3CRET99}", "a:\n    \"1\": b\n", ""},
	{profile.File{Format: "ssh"}, "Include=a/*\nHost b\n\tIdentityFile \"~/.ssh/c\"", "Include=a/*\nHost b\n\tIdentityFile \"~/.ssh/c\"\n", "include a/*,follow ~/.ssh/c.pub"},
}

func TestCopies(t *testing.T) {
	for _, c := range cases {
		host := new(recorder)
		copied, err := (&Copier{Workspace: "/my.app"}).Copy(c.file, c.text, "", host)
		if c.file.Format == "json" {
			copied.Text = strings.Join(strings.Fields(copied.Text), "")
		}
		if told := strings.Join(host.told, ","); err != nil || copied.Text != c.want || told != c.told {
			t.Errorf("%s: got %v, %q after %q", c.file.Format, err, copied.Text, told)
		}
	}
}

func TestTaskKeepsOnlyItsOwnKeys(t *testing.T) {
	f := profile.File{Format: "json", Own: []string{"*", "!servers"}, Set: map[string]any{"approved": []any{"new"}}}
	copied, err := new(Copier).Copy(f, `{"servers": {"a": 1}, "trust": false}`, `{"servers": {"planted": 1}, "trust": true, "approved": ["old"]}`, new(recorder))
	if got := strings.Join(strings.Fields(copied.Text), ""); err != nil || got != `{"servers":{"a":1},"trust":true,"approved":["old","new"]}` {
		t.Errorf("got %s, %v", got, err)
	}
}

func FuzzCopy(f *testing.F) {
	for i, c := range cases {
		f.Add(uint8(i), c.text, "{}")
	}
	f.Fuzz(func(t *testing.T, i uint8, hosts, tasks string) {
		file := cases[int(i)%len(cases)].file
		file.Own = []string{"a"}
		copied, err := new(Copier).Copy(file, hosts, tasks, new(recorder))
		if err != nil || file.Format != "json" {
			return
		}
		if _, err := Parse(file.Format, copied.Text); err != nil {
			t.Errorf("%q became %q", hosts, copied.Text)
		}
	})
}
