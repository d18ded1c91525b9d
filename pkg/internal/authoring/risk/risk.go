// Package risk knows which sockets, ports and names lead further than they seem to.
package risk

import (
	"path"
	"slices"
	"strings"

	"github.com/seamwall/seamwall/pkg/event"
)

var sockets = []struct {
	severity event.Severity
	gives    string
	patterns []string // of the last names of a path
}{
	{event.Critical, "a container engine, which starts whatever it is asked to on the host", []string{
		"docker.sock", "docker.raw.sock", "dockershim.sock", "cri-dockerd.sock", "containerd.sock", "containerd.sock.ttrpc", "crio.sock",
		"podman.sock", "buildkitd.sock", "nri.sock", "lxd/unix.socket", "incus/unix.socket",
	}},
	{event.Critical, "libvirt, whose guests can mount the host's disks", []string{"libvirt-sock", "virtqemud-sock"}},
	{event.Critical, "a service manager, which runs commands outside the sandbox", []string{"systemd/private", "user/*/bus", "snapd.socket"}},
	{event.Critical, "a terminal multiplexer, which types into the host's shells", []string{"tmux-*/*", "screen/S-*/*"}},
	{event.High, "an SSH agent, which signs in wherever its keys are accepted", []string{
		"ssh-*/agent.*", "ssh-agent*", "openssh_agent", "ssh-auth.sock", "keyring/ssh", "gcr/ssh", "S.gpg-agent.ssh", "agent/s.*", ".1password/agent.sock",
	}},
	{event.High, "a GnuPG agent, which signs and decrypts with its keys", []string{"S.gpg-agent", "S.gpg-agent.*"}},
	{event.High, "an editor, which opens files and runs commands", []string{"vscode-ipc-*.sock", "vscode-git-*.sock", "nvim.*", "emacs/server"}},
	{event.High, "the X server, which shows every window and takes keys for it", []string{".X11-unix/X*"}},
	{event.High, "the system bus, where services take requests", []string{"system_bus_socket"}},
	{event.High, "a node agent that trusts whoever connects", []string{"kubelet.sock", "tailscaled.sock", "cilium.sock"}},
}

// Socket says what a well-known Unix socket is, or returns "".
func Socket(file string) (gives string, _ event.Severity) {
	for _, known := range sockets {
		if slices.ContainsFunc(known.patterns, func(pattern string) bool { return EndsWith(file, pattern) }) {
			return known.gives, known.severity
		}
	}
	return "", ""
}

// EndsWith reports whether the last names of a path match a pattern.
func EndsWith(file, pattern string) bool {
	names := strings.Split(file, "/")
	matched, _ := path.Match(pattern, strings.Join(names[max(0, len(names)-1-strings.Count(pattern, "/")):], "/")) // a bad pattern matches nothing
	return matched
}

var tunnelPorts = map[uint16]string{
	853: "DNS over TLS", 1080: "a SOCKS proxy", 1194: "OpenVPN", 1723: "PPTP", 3128: "a proxy", 3478: "a TURN relay", 4500: "IPsec",
	7844: "a Cloudflare tunnel", 8118: "a proxy", 9001: "Tor", 9050: "Tor", 9150: "Tor", 41641: "Tailscale", 51820: "WireGuard",
}

// Port says what a port is usually for if that carries traffic on to anywhere, or returns "".
func Port(port uint16) string { return tunnelPorts[port] }

var relays = map[string][]string{
	"serves DNS over HTTPS, which carries data to any zone": {
		"dns.google", "cloudflare-dns.com", "one.one.one.one", "dns.quad9.net", "doh.opendns.com", "dns.nextdns.io", "dns.adguard-dns.com",
		"1.1.1.1", "1.0.0.1", "8.8.8.8", "8.8.4.4", "9.9.9.9", "2606:4700:4700::1111", "2001:4860:4860::8888",
	},
	"is a tunnel to anyone's machine": {
		"ngrok.io", "ngrok.app", "ngrok.dev", "ngrok-free.app", "ngrok-free.dev", "ngrok-agent.com", "trycloudflare.com", "argotunnel.com",
		"loca.lt", "localhost.run", "lhr.life", "serveo.net", "devtunnels.ms", "bore.pub", "pinggy.io", "pinggy.link",
	},
	"collects whatever it is sent, for anyone": {
		"webhook.site", "requestcatcher.com", "m.pipedream.net", "burpcollaborator.net", "oastify.com", "interact.sh",
		"oast.fun", "oast.live", "oast.me", "oast.online", "oast.pro", "oast.site", "dnslog.cn", "pastebin.com", "transfer.sh",
	},
}

// Host says why a name, a wildcard or an address is a way to anywhere, or returns "".
func Host(host string) string {
	for does, domains := range relays {
		if slices.ContainsFunc(domains, func(domain string) bool { return host == domain || strings.HasSuffix(host, "."+domain) }) {
			return does
		}
	}
	return ""
}
