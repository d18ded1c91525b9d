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
