package bed

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"time"
)

// Ports of the far servers, beside 53, 80 and 443.
const (
	EchoPort   = 7    // TCP and UDP; UDP 443 echoes too
	SinkPort   = 9    // reads to the end, then says how much that was
	BannerPort = 2222 // speaks first
	RetryPort  = 8443 // TLS that asks every client for another key share
)

// Web is the server on ports 80 and 443 of every far address. By default it
// greets the Host that it was asked for.
type Web struct {
	*http.ServeMux
	CertFile string
	Roots    *x509.CertPool
}

// Names has more for the certificate of Web. Set it before New.
var Names []string

func (b *Bed) serveWeb() error {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return err
	}
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "test bed"}, NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(24 * time.Hour),
		DNSNames: append([]string{"ok.test", "packages.test", "twin.test", "other.test", "*.ok.test"}, Names...), IsCA: true, BasicConstraintsValid: true,
		KeyUsage: x509.KeyUsageDigitalSignature | x509.KeyUsageCertSign,
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return err
	}
	certificate := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
	b.Web = &Web{ServeMux: http.NewServeMux(), CertFile: filepath.Join(b.Dir, "public", "cert.pem"), Roots: x509.NewCertPool()}
	b.Web.Roots.AppendCertsFromPEM(certificate)
	b.Web.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		size, _ := io.Copy(io.Discard, r.Body)
		if fmt.Fprintf(w, "hello from %s\n", r.Host); size > 0 {
			fmt.Fprintf(w, "got %d bytes\n", size)
		}
	})
	if err := os.Mkdir(filepath.Dir(b.Web.CertFile), 0o755); err != nil {
		return err
	}
	if err := os.WriteFile(b.Web.CertFile, certificate, 0o644); err != nil {
		return err
	}

	certificates := []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: key}}
	for port, config := range map[int]*tls.Config{
		80:        nil,
		443:       {Certificates: certificates},
		RetryPort: {Certificates: certificates, CurvePreferences: []tls.CurveID{tls.CurveP384}},
	} {
		l, err := b.listen(port)
		if err != nil {
			return err
		}
		if config != nil {
			l = tls.NewListener(l, config)
		}
		server := &http.Server{Handler: b.Web, ErrorLog: log.New(io.Discard, "", 0)}
		go func() { _ = server.Serve(l) }()
	}
	return nil
}

func (b *Bed) listen(port int) (l net.Listener, err error) {
	err = b.InFar(func() error {
		// With no keep-alive, one test's connections are silent in the next.
		l, err = (&net.ListenConfig{KeepAlive: -1}).Listen(context.Background(), "tcp", At("::", port))
		return err
	})
	return l, err
}

// Serve hands each connection to a function, and then closes it.
func Serve(l net.Listener, handle func(net.Conn)) {
	for {
		conn, err := l.Accept()
		if err != nil {
			return
		}
		go func() {
			defer conn.Close()
			handle(conn)
		}()
	}
}

// Echo returns what it reads.
func Echo(conn net.Conn) { _, _ = io.Copy(conn, conn) }

// EchoPackets returns each datagram to its sender.
func EchoPackets(conn net.PacketConn) {
	for buffer := make([]byte, 2048); ; {
		n, from, err := conn.ReadFrom(buffer)
		if err != nil {
			return
		}
		_, _ = conn.WriteTo(buffer[:n], from)
	}
}

func (b *Bed) servePlain() error {
	for port, handle := range map[int]func(net.Conn){
		EchoPort: Echo,
		SinkPort: func(conn net.Conn) {
			total := 0
			for buffer := make([]byte, 256<<10); ; {
				n, err := conn.Read(buffer)
				if total += n; err != nil {
					break
				}
			}
			fmt.Fprint(conn, total)
		},
		BannerPort: func(conn net.Conn) { fmt.Fprint(conn, "SSH-2.0-bed\r\n") },
	} {
		l, err := b.listen(port)
		if err != nil {
			return err
		}
		go Serve(l, handle)
	}
	return b.InFar(func() error {
		for _, ip := range []string{V4.OK, V4.Other, V6.OK, V6.Other} {
			for _, port := range []int{EchoPort, 443} {
				conn, err := net.ListenPacket("udp", At(ip, port))
				if err != nil {
					return err
				}
				go EchoPackets(conn)
			}
		}
		return nil
	})
}
