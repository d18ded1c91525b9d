package inspect

import (
	"bytes"
	"maps"
	"regexp"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/seamwall/seamwall/pkg/event"
	"github.com/seamwall/seamwall/pkg/internal/authoring/risk"
	"github.com/seamwall/seamwall/pkg/internal/egress/gateway"
	"github.com/seamwall/seamwall/pkg/internal/host/nofollow"
)

// A credential is a kind of file, known by its last names and by a word in it, if its name is not enough.
type credential struct {
	severity event.Severity
	what     string
	holds    string
	patterns []string
}

const (
	kubeconfig = "a kubeconfig, with which it can call that cluster"
	cloudKey   = "a key to a cloud account"
)

var credentials = []credential{
	{event.Critical, kubeconfig, "", []string{"kubernetes/*.conf", "k3s/k3s.yaml", "rke2/rke2.yaml", "kubelet/kubeconfig"}},
	{event.High, kubeconfig, "", []string{".kube/config", "kubeconfig", "kubeconfig.y*ml", "*.kubeconfig"}},
	{event.High, "a service account's token", "", []string{"serviceaccount/token", "serviceaccount/..*/token", "tokens/..*/azure-identity-token", "tokens/azure-identity-token"}},
	{event.High, cloudKey, "", []string{
		".aws/credentials", "sso/cache/*.json", "gcloud/credentials.db", "gcloud/access_tokens.db", "application_default_credentials.json",
		".azure/msal_token_cache.*", ".azure/accessTokens.json", ".azure/service_principal_entries.*", ".oci/*.pem", "doctl/config.yaml",
		".vault-token", "credentials.tfrc.json",
	}},
	{event.High, cloudKey, "secret_access_key", []string{".aws/config"}},
	{event.High, cloudKey, `"private_key"`, []string{"*service?account*.json", "*credentials*.json", "*key.json"}},
	{event.High, "a private SSH key", "PRIVATE KEY", []string{".ssh/*", "ssh/ssh_host_*_key", "id_rsa", "id_ed25519", "id_ecdsa"}},
	{event.High, "a login to a code host", "", []string{".git-credentials", "git/credentials", "gh/hosts.yml", "glab-cli/config.yml", ".netrc"}},
	{event.High, "a login to a registry", `"auth"`, []string{".docker/config.json", "containers/auth.json"}},
	{event.High, "a login to a registry", "_auth", []string{".npmrc"}},
	{event.High, "a login to a registry", "password", []string{".pypirc", ".m2/settings.xml"}},
	{event.High, "a login to a registry", "", []string{".cargo/credentials", ".cargo/credentials.toml", ".gem/credentials", "huggingface/token"}},
	{event.Medium, "a login to a model's API", "", []string{".claude/.credentials.json", ".codex/auth.json", ".gemini/oauth_creds.json"}},
	{event.Medium, "a file that usually holds secrets", "", []string{".env", ".env.local", ".env.production", "*.tfstate", ".pgpass", ".my.cnf"}},
}

// fileVariables name a credential's file, wherever that is.
var fileVariables = map[string]string{
	"KUBECONFIG": kubeconfig, "GOOGLE_APPLICATION_CREDENTIALS": cloudKey, "AWS_SHARED_CREDENTIALS_FILE": cloudKey,
	"AWS_WEB_IDENTITY_TOKEN_FILE": cloudKey, "AZURE_FEDERATED_TOKEN_FILE": cloudKey, "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE": cloudKey,
}

func credentialsNamed(path string) (kinds []credential) {
	for _, c := range credentials {
		if slices.ContainsFunc(c.patterns, func(pattern string) bool { return risk.EndsWith(path, pattern) }) {
			kinds = append(kinds, c)
		}
	}
	return kinds
}

func (in *inspector) credential(f *nofollow.File, kinds ...credential) {
	const start = 64 << 10
	if !f.Is(unix.S_IFREG) || f.Stat.Size == 0 || !permits(f, unix.R_OK) {
		return
	}
	for _, c := range kinds {
		if c.holds != "" {
			if content, _ := f.Read(start); !bytes.Contains(content, []byte(c.holds)) { // one that cannot be read holds nothing
				continue
			}
		}
		fix := "keep it out of the sandbox, or use one that can do less"
		if risk.EndsWith(f.Path, "kubernetes.io/serviceaccount/token") || risk.EndsWith(f.Path, "kubernetes.io/serviceaccount/*/token") {
			fix = "set automountServiceAccountToken: false"
		}
		in.add(c.severity, event.CheckCredential, f.Path, "it can read "+c.what, fix)
	}
}

var (
	// Anything else in an environment may be a value that a program has written over its names.
	variableName  = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]{0,63}$`)
	secretName    = regexp.MustCompile(`(?i)(^|_)(TOKEN|SECRET|PASSWORD|PASSWD|APIKEY|(API|ACCESS|PRIVATE|SECRET|ACCOUNT|STORAGE)_KEY|CREDENTIALS|PAT)$|^PGPASSWORD$`)
	cloudVariable = regexp.MustCompile(`^(AWS|AZURE|ARM|GOOGLE|GCP|CLOUDSDK|CLOUDFLARE|DIGITALOCEAN|VAULT|GH|GITHUB|GITLAB|NPM)_`)
	urlWithLogin  = regexp.MustCompile(`^\w[\w+]*://[^/@:\s]*:[^/@\s]+@`)
)

func (in *inspector) variables(p *process) {
	tokens := gateway.Variables(in.Record.Policy.Spec.Credentials, in.Record.Gateway) // which are of no use elsewhere
	for _, name := range slices.Sorted(maps.Keys(p.environment)) {
		severity, what := event.Medium, "a secret"
		switch {
		case !variableName.MatchString(name) || fileVariables[name] != "" || p.environment[name] == tokens[name]:
			continue
		case urlWithLogin.MatchString(p.environment[name]):
			what = "a URL with a password"
		case !secretName.MatchString(name):
			continue
		case cloudVariable.MatchString(name):
			severity, what = event.High, "a key to an account"
		}
		in.add(severity, event.CheckCredential, "$"+name, "its environment has "+what, "unset it, and lend it through the policy's credentials")
	}
}
