package main

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strings"
	"time"
)

// try prints, for each URL, whether it was "reached" or "refused" or else "hung".
// The schemes are dns, tcp and udp for an echo, and http and https. A user stands
// for the name to give the server. With ?4 or ?6, only that family is used, and with #verify its certificate is checked.
func try(urls []string) {
	for _, typed := range urls {
		target, err := url.Parse(typed)
		if err == nil {
			err = reach(target)
		}
		var timeout net.Error
		switch {
		case err == nil:
			fmt.Println("reached", typed)
		case errors.As(err, &timeout) && timeout.Timeout():
			fmt.Println("hung", typed, err)
		default:
			fmt.Println("refused", typed, err)
		}
	}
}

func reach(target *url.URL) error {
	const patience = 20 * time.Second
	if target.Scheme == "dns" {
		_, err := net.LookupHost(target.Host)
		return err
	}
	network, address, name := target.Scheme, target.Host, cmp.Or(target.User.Username(), target.Host)
	isWeb := strings.HasPrefix(network, "http")
	if isWeb {
		network, address = "tcp", net.JoinHostPort(target.Hostname(), map[string]string{"http": "80", "https": "443"}[target.Scheme])
	}
	conn, err := net.DialTimeout(network+target.RawQuery, address, patience)
	if err != nil {
		return err
	}
	defer conn.Close()
	if target.Scheme == "https" {
		conn = tls.Client(conn, &tls.Config{ServerName: name, InsecureSkipVerify: target.Fragment != "verify"})
	}
	_ = conn.SetDeadline(time.Now().Add(patience))
	if _, err = fmt.Fprintf(conn, "GET / HTTP/1.0\r\nHost: %s\r\n\r\n", name); err == nil {
		_, err = conn.Read(make([]byte, 64))
	}
	return err
}
