package gateway

import (
	"crypto/x509"
	"fmt"
	"strings"
	"unicode/utf8"

	"golang.org/x/net/http/httpguts"

	"github.com/seamwall/seamwall/pkg/internal/egress/gateway/trust"
	"github.com/seamwall/seamwall/pkg/internal/host/nofollow"
	"github.com/seamwall/seamwall/pkg/internal/text"
	"github.com/seamwall/seamwall/pkg/policy"
)

// No error here quotes what was read.

const (
	maxSecret = 16 << 10
	maxRoots  = 1 << 20

	// MaxLentRoots bounds each of a task's Loans.Roots. A system's whole bundle fits.
	MaxLentRoots = 256 << 10
)

// Loans are what the starter of a task has given its gateway.
type Loans struct {
	// Secrets are by their credentials' names. No store may hold one.
	Secrets map[string]Secret `json:"-"`
	// Roots are certificates in PEM: those of each lent credential's ca.file, by its
	// path, and under "" those that the task's programs trust beside the system's.
	Roots map[string]string `json:"roots,omitempty"`
}

// A Secret is lent for one upstream, whatever a later policy names.
type Secret struct {
	Upstream string `json:"upstream"`
	Text     string `json:"text"`
}

// Vet returns why a task cannot use a credential now, or else perhaps a warning.
func Vet(c *policy.Credential, s *Settings) (warning string, err error) {
	_, open, err := secretOf(c, s)
	if err == nil {
		_, err = rootsOf(c, s)
	}
	if err != nil {
		return "", fmt.Errorf("credential %s: %w", c.Name, err)
	} else if open {
		warning = fmt.Sprintf("anyone can read the secret in %s, other tasks too (chmod 600 it)", c.Secret.File)
	}
	return warning, nil
}

// secretOf reads a file for each request, so a new secret counts at once and none is kept.
func secretOf(c *policy.Credential, s *Settings) (secret string, open bool, err error) {
	if lent := s.Loans.Secrets[c.Name]; c.IsLent() && lent.Upstream == c.Upstream {
		return lent.Text, false, nil
	} else if c.IsLent() {
		return "", false, fmt.Errorf("it names no secret, and none was lent for %s (give run --secret %s=VARIABLE, or attach --secret %[2]s=FILE)", c.Upstream, c.Name)
	}
	content, mode, err := readTrusted(c.Secret.File, maxSecret, s.Writable)
	if err == nil {
		secret, err = ParseSecret(c, c.Secret.File, content)
	}
	return secret, mode&0o004 != 0, err
}

// ParseSecret takes one as people save or paste it. Its errors call it by the name of its source.
func ParseSecret(c *policy.Credential, source string, content []byte) (string, error) {
	secret, err := text.Decode(content)
	secret = strings.TrimSpace(secret)
	if n := len(secret); n > 1 && secret[0] == secret[n-1] && strings.ContainsRune(`"'`, rune(secret[0])) && c.Username == "" {
		secret = secret[1 : n-1]
	}
	if strings.HasSuffix(c.Prefix, " ") {
		secret = strings.TrimPrefix(secret, c.Prefix)
	}
	switch {
	case len(content) > maxSecret:
		return "", fmt.Errorf("%s is over the limit of %d KiB", source, maxSecret>>10)
	case err != nil || strings.ContainsRune(secret, utf8.RuneError):
		return "", fmt.Errorf("%s is not text in UTF-8 or UTF-16", source)
	case secret == "":
		return "", fmt.Errorf("%s is empty", source)
	case !httpguts.ValidHeaderFieldValue(secret):
		return "", fmt.Errorf("%s must hold the secret alone, on one line", source)
	case c.Username == "" && strings.ContainsFunc(secret, func(c rune) bool { return c > '~' }):
		return "", fmt.Errorf("%s has a character that is not ASCII, such as a curly quote or an invisible space", source)
	}
	return secret, nil
}

func (r *route) roots() (*x509.CertPool, error) { return rootsOf(r.credential, &r.rules.Settings) }

// rootsOf returns nil for the node's own. Only root says whom its secrets may go to. The credential may be nil.
func rootsOf(c *policy.Credential, s *Settings) (_ *x509.CertPool, err error) {
	roots, content := x509.NewCertPool(), []byte(s.Loans.Roots[""])
	switch isRoots := c != nil && !c.IsLent(); {
	case c != nil && c.CA.File != "" && isRoots:
		content, _, err = readTrusted(c.CA.File, maxRoots, s.Writable)
	case c != nil && c.CA.File != "":
		content = []byte(s.Loans.Roots[c.CA.File])
	case isRoots || len(content) == 0:
		return nil, nil
	default:
		if system, err := x509.SystemCertPool(); err == nil { // a node may have none
			roots = system
		}
		roots.AppendCertsFromPEM(content)
		return roots, nil
	}
	if err == nil && !roots.AppendCertsFromPEM(trust.Roots{}.With(content).PEM()) {
		err = fmt.Errorf("%s holds no certificate in PEM", c.CA.File)
	}
	return roots, err
}

// ReadRoots returns the certificates in a lent credential's ca.file, which it reads as the caller.
func ReadRoots(name string, caller nofollow.User) (roots string, err error) {
	err = caller.Do(func() error {
		content, _, err := readFile(name, MaxLentRoots, nil, caller.UID)
		roots = string(trust.Roots{}.With(content).PEM())
		return err
	})
	return roots, err
}
