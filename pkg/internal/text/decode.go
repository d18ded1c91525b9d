package text

import (
	"errors"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// What editors and web pages put into text without showing it.
var invisible = strings.NewReplacer("\r\n", "\n", "\r", "\n", "\ufeff", "", "\u200b", "", "\u00a0", " ")

// Decode returns a file's text with Unix line ends. It is UTF-8 unless a byte
// order mark says otherwise, and what is not valid in that becomes U+FFFD.
func Decode(content []byte) (string, error) {
	decoded, _, err := transform.String(unicode.BOMOverride(unicode.UTF8.NewDecoder()), string(content))
	if err != nil || strings.ContainsRune(decoded, 0) {
		return "", errors.New("the file is not text in UTF-8, or in UTF-16 with a byte order mark (save it as UTF-8)")
	}
	return strings.TrimSuffix(invisible.Replace(decoded), "\x1a"), nil
}
