package secret

import (
	"strings"
	"testing"
)

func TestNames(t *testing.T) {
	for want, names := range map[bool]string{
		true:  "DB_PASS MYSQL_PWD API_KEYS MY_API_KEY_2 PGPASSWORD npmAuthToken _authToken _auth signing.password x-api-key Authorization CLIENT_SECRET_PROD github.oauthtoken",
		false: "PWD OLDPWD GOFLAGS GIT_AUTHOR_NAME MAX_THINKING_TOKENS tokenizer PASSWORD_STORE_DIR apiKeyHelper bearer_token_env_var keyboard BYPASS PasswordAuthentication.method",
	} {
		for name := range strings.FieldsSeq(names) {
			if IsName(name) != want {
				t.Errorf("%s should be %v", name, want)
			}
		}
	}
}

var withSecrets = []string{
	"export DEPLOY_TOKEN=S3CRET99", `{"apiKey": "S3CRET99"}`, "password: S3CRET99", "<password>S3CRET99</password>", "run --token S3CRET99 --quiet", "-Dhttp.proxyPassword=S3CRET99 -Xmx1g",
	"redis://:S3CRET99@db.test/", "https://aS3CRET99aaaaaaaaaaaaaaaa@a.test/", "https://a.test/a?b=c&access_token=S3CRET99", "Authorization: Bearer S3CRET99", "ghp_S3CRET99aaaaaaaaaaaaaaaa",
	"https://hooks.slack.com/services/T0/B0/S3CRET99", "-----BEGIN OPENSSH PRIVATE KEY-----\nS3CRET99\n-----END OPENSSH PRIVATE KEY-----", "eyJhbGciOiJub25lIn0.e30.S3CRET99",
	"//registry.test/:_authToken=S3CRET99", "curl -sS -u dev:S3CRET99 a.test", "sshpass -p 'S3CRET99' ssh a", "mysql -uroot -pS3CRET99 db", "https://a.test/mcp?key=S3CRET99",
	"Server=a;Password=S3CRET99;", "a=https://a.test/ TOKEN=S3CRET99",
}

func TestSecretsAreMasked(t *testing.T) {
	for _, text := range withSecrets {
		if masked := Mask(text); !In(text) || In(masked) || strings.Contains(masked, "S3CRET99") || !strings.Contains(masked, Withheld) {
			t.Errorf("%q became %q", text, masked)
		}
	}
	for _, text := range []string{
		"TOKEN=$(cat ~/.token)", "password = getpass()", "token := read(file)", "_authToken=${NPM_TOKEN}", "ssh://git@a.test/b", "https://me@a.test/", "Read(./secrets/**)", "The token: something short-lived.",
		"key = value123", "docker run -u 0:0 -p 80:80 a", "mysql -p db", "curl -u $USER:$PASS", `"secrets/*": "deny"`, "Bearer seamwall_0123456789abcdef", "https://task:seamwall_0123456789abcdef@a.test/", "-----BEGIN CERTIFICATE-----\nAAAA", "npm_config_fetch_retries_2=3", "TOKEN=",
	} {
		if In(text) {
			t.Errorf("%q became %q", text, Mask(text))
		}
	}
}

func FuzzMask(f *testing.F) {
	for _, text := range withSecrets {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if masked := Mask(text); !In(text) && masked != text || In(text) && !strings.Contains(masked, Withheld) {
			t.Errorf("%q became %q", text, masked)
		}
	})
}

func TestMaskArguments(t *testing.T) {
	for given, want := range map[string]string{
		"curl|-H|Authorization: token abc def|https://a.test/x?page=2":     "curl|-H|Authorization: withheld|https://a.test/x?page=2",
		"curl|-u|me:hunter22|https://me:hunter22@a.test/?token=abc&page=2": "curl|-u|me:withheld|https://me:withheld@a.test/?token=withheld&page=2",
		"tool|--password|two words|--api-key=abc|--token-file|a|--auth|-v": "tool|--password|withheld|--api-key=withheld|--token-file|a|--auth|-v",
		`sh|-c|DB_PASS=abc make; x --secret 'a b' "$TOKEN" KEY=$KEY`:       `sh|-c|DB_PASS=withheld make; x --secret 'withheld' "$TOKEN" KEY=$KEY`,
		`curl|-d|{"user": "me", "password": "abc"}`:                        `curl|-d|{"user": "me", "password": "withheld"}`,
		"docker|login|-p|abc|--password-stdin|a.test":                      "docker|login|-p|withheld|--password-stdin|a.test",
		"aws|configure|set|aws_secret_access_key|abc":                      "aws|configure|set|aws_secret_access_key|withheld",
		"x|0123456789abcdef0123456789abcdef|aB3dEfGhIjKlMnOpQrStUvWx/y+z=": "x|withheld|withheld",
		"x|-zopen sesame!|ghp_0123456789abcdefghij":                        "x|-zwithheld!|withheld",
		"mkdir|-p|src/token|grep|password|a.go||é\xff":                     "mkdir|-p|src/token|grep|password|a.go||é\xff",
	} {
		if got := strings.Join(MaskArguments(strings.ReplaceAll(given+"|", "|", "\x00"), false, []Print{PrintOf("open sesame")}), "|"); got != want {
			t.Errorf("%s became %s", given, got)
		}
	}
	if got := MaskArguments("sh\x00-c\x00echo ghp_0123", true, nil); strings.Join(got, "|") != "sh|-c|echo " {
		t.Errorf("what was cut became %q", got)
	}
}

func FuzzMaskArguments(f *testing.F) {
	f.Add("a\x00--token\x00", "'b\x00", false)
	f.Fuzz(func(t *testing.T, before, after string, isCut bool) {
		const known = "Zq7-known"
		raw := before + known + after
		masked := MaskArguments(raw, isCut, []Print{PrintOf(known)})
		if strings.Contains(strings.Join(masked, ""), known) && !strings.Contains(strings.ReplaceAll(before+"."+after, "\x00", ""), "Zq") || !isCut && len(masked) != strings.Count(strings.TrimSuffix(raw, "\x00"), "\x00")+1 {
			t.Errorf("%q became %q", raw, masked)
		}
	})
}
