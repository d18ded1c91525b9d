package gateway

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"math/big"
	"sync"
	"time"
)

// An Authority signs the certificates under which the gateway answers.
type Authority struct {
	certificate *x509.Certificate
	chain       [][]byte
	key         crypto.Signer
}

// AuthorityOf returns a task's own. A seed always gives the same one, so nothing of it is stored.
func AuthorityOf(seed string) *Authority {
	var key *ecdsa.PrivateKey
	for try := 0; key == nil; try++ { // one number in four billion is too large for the curve
		raw, _ := hkdf.Key(sha256.New, []byte(seed), nil, fmt.Sprint("seamwall task CA ", try), 32) // it fails only for a bad length
		key, _ = ecdsa.ParseRawPrivateKey(elliptic.P256(), raw)
	}
	// The key ends with its task, and a guest's clock can be far out, so the dates bound nothing.
	template := &x509.Certificate{
		SerialNumber: big.NewInt(1), Subject: pkix.Name{CommonName: "Seamwall task CA " + tokenOf(seed, "/")[len(tokenPrefix):][:8]},
		NotBefore: time.Unix(0, 0), NotAfter: time.Date(2099, 1, 1, 0, 0, 0, 0, time.UTC),
		IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: true, KeyUsage: x509.KeyUsageCertSign,
	}
	der, _ := x509.CreateCertificate(nil, template, template, key.Public(), key) // nothing in it can fail to encode
	certificate, _ := x509.ParseCertificate(der)
	return &Authority{certificate, [][]byte{der}, key}
}

// ParseAuthority reads a node's, whose certificate may be followed by those above it.
func ParseAuthority(certificate, key []byte) (*Authority, error) {
	pair, err := tls.X509KeyPair(certificate, key)
	switch {
	case err != nil:
		return nil, err
	case !pair.Leaf.IsCA || pair.Leaf.KeyUsage != 0 && pair.Leaf.KeyUsage&x509.KeyUsageCertSign == 0:
		return nil, errors.New("the certificate is not a CA's (make it with basicConstraints=CA:TRUE and keyUsage=keyCertSign)")
	}
	return &Authority{pair.Leaf, pair.Certificate, pair.PrivateKey.(crypto.Signer)}, nil
}

// Expires returns when its certificate does.
func (a *Authority) Expires() time.Time { return a.certificate.NotAfter }

// PEM returns what a task is to trust.
func (a *Authority) PEM() []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: a.chain[len(a.chain)-1]})
}

// maxLeaves bounds what a task can have signed under a wildcard.
const maxLeaves = 256

// leaves are one task's certificates, by name.
type leaves struct {
	authority func() *Authority

	mu     sync.Mutex
	key    *ecdsa.PrivateKey
	byName map[string]*tls.Certificate
}

func (l *leaves) get(name string) (_ *tls.Certificate, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if leaf := l.byName[name]; leaf != nil {
		return leaf, nil
	}
	if l.key == nil || len(l.byName) == maxLeaves {
		l.byName = map[string]*tls.Certificate{}
		if l.key, err = ecdsa.GenerateKey(elliptic.P256(), rand.Reader); err != nil {
			return nil, err
		}
	}
	a := l.authority()
	der, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{
		Subject: pkix.Name{Organization: []string{"Seamwall gateway"}}, DNSNames: []string{name}, NotBefore: a.certificate.NotBefore, NotAfter: a.certificate.NotAfter,
		BasicConstraintsValid: true, KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}, a.certificate, l.key.Public(), a.key)
	if err != nil {
		return nil, err
	}
	l.byName[name] = &tls.Certificate{Certificate: append([][]byte{der}, a.chain[:len(a.chain)-1]...), PrivateKey: l.key}
	return l.byName[name], nil
}
