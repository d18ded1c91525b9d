// Package hello finds the name that a connection asks for in its first bytes.
// Wherever a server could read the bytes another way, it finds none.
package hello

import (
	"errors"
	"fmt"

	"golang.org/x/crypto/cryptobyte"
)

// The ways in which there can be no name.
var (
	ErrIncomplete = errors.New("more bytes are needed")
	errNoName     = errors.New("no name, or more than one")
	errUnnamed    = fmt.Errorf("%w, though it is well formed", errNoName)
)

const (
	handshakeRecord = 22
	majorVersion    = 3
	clientHello     = 1
	serverNameType  = 0
)

// IsTLS reports whether a stream begins as TLS does.
func IsTLS(stream []byte) bool { return len(stream) > 0 && stream[0] == handshakeRecord }

// ServerName returns the name in a ClientHello, which may span records.
func ServerName(stream []byte) (string, error) {
	var handshake []byte
	for records := cryptobyte.String(stream); ; {
		if len(records) > 0 && records[0] != handshakeRecord || len(records) > 1 && records[1] != majorVersion {
			return "", errNoName
		}
		var fragment, body cryptobyte.String
		if !records.Skip(3) || !records.ReadUint16LengthPrefixed(&fragment) {
			return "", ErrIncomplete
		}
		if handshake = append(handshake, fragment...); fragment.Empty() || handshake[0] != clientHello {
			return "", errNoName
		}
		if message := cryptobyte.String(handshake[1:]); message.ReadUint24LengthPrefixed(&body) {
			return nameInHello(body)
		}
	}
}

func nameInHello(hello cryptobyte.String) (string, error) {
	const versionAndRandom = 2 + 32
	var session, ciphers, compression, extensions cryptobyte.String
	if !hello.Skip(versionAndRandom) || !hello.ReadUint8LengthPrefixed(&session) || !hello.ReadUint16LengthPrefixed(&ciphers) ||
		!hello.ReadUint8LengthPrefixed(&compression) || !hello.Empty() && !hello.ReadUint16LengthPrefixed(&extensions) || !hello.Empty() {
		return "", errNoName
	}
	var name cryptobyte.String
	for !extensions.Empty() {
		var kind uint16
		var data, list cryptobyte.String
		if !extensions.ReadUint16(&kind) || !extensions.ReadUint16LengthPrefixed(&data) {
			return "", errNoName
		}
		if kind != serverNameType {
			continue
		}
		var nameType uint8
		if name != nil || !data.ReadUint16LengthPrefixed(&list) || !data.Empty() ||
			!list.ReadUint8(&nameType) || nameType != 0 || !list.ReadUint16LengthPrefixed(&name) || !list.Empty() {
			return "", errNoName
		}
	}
	if name.Empty() {
		return "", errUnnamed
	}
	return string(name), nil
}
