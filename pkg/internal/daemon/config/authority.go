package config

import (
	"errors"
	"log/slog"
	"os"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/seamwall/seamwall/pkg/internal/egress/gateway"
	"github.com/seamwall/seamwall/pkg/internal/text"
	"github.com/seamwall/seamwall/pkg/internal/yamlfile"
)

func (d *decoder) authority(n *yaml.Node) *gateway.Authority {
	var certFile, keyFile string
	before := len(d.Errors)
	d.Fields(n, yamlfile.Fields{"certFile": yamlfile.Into(d, &certFile, d.path), "keyFile": yamlfile.Into(d, &keyFile, d.path)})
	if len(d.Errors) > before {
		return nil
	} else if certFile == "" || keyFile == "" {
		d.Failf(n, "a CA needs certFile and keyFile")
		return nil
	}
	a, err := readAuthority(certFile, keyFile)
	if err != nil {
		d.Failf(n, "the CA cannot be used: %v", err)
	} else if time.Now().After(a.Expires()) { // which must not keep the daemon from guarding the node
		slog.Warn("the node's CA has expired, so no task will trust the gateway under it", "file", certFile)
	}
	return a
}

func readAuthority(certFile, keyFile string) (*gateway.Authority, error) {
	var contents [2][]byte
	for i, file := range []string{certFile, keyFile} {
		content, err := yamlfile.ReadFile(file)
		if err != nil {
			return nil, err
		}
		decoded, err := text.Decode(content)
		if contents[i] = []byte(decoded); err != nil {
			return nil, errors.New(file + " is not in PEM")
		}
	}
	if info, err := os.Stat(keyFile); err != nil || info.Mode()&0o007 != 0 {
		return nil, errors.New("anyone can read " + keyFile + ", tasks too (chmod 600 it)")
	}
	return gateway.ParseAuthority(contents[0], contents[1])
}
