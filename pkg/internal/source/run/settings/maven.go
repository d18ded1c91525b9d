package settings

import (
	"io"
	"slices"
	"strings"

	"github.com/beevik/etree"

	"github.com/seamwall/seamwall/pkg/internal/secret"
)

func textAt(e *etree.Element, path string) string {
	if found := e.FindElement(path); found != nil {
		return strings.TrimSpace(found.Text())
	}
	return ""
}

// maven has a server's login under the id of a mirror or a repository.
func (j *job) maven(text string) (string, error) {
	document := etree.NewDocument()
	document.ReadSettings.CharsetReader = func(_ string, decoded io.Reader) (io.Reader, error) { return decoded, nil }
	if document.ReadFromString(text) != nil || document.Root() == nil {
		return "", errMalformed
	}
	urls := map[string]string{}
	for _, e := range document.FindElements("//*[id][url]") {
		urls[textAt(e, "id")] = textAt(e, "url")
	}
	for _, server := range document.FindElements("//servers/server") {
		url := urls[textAt(server, "id")]
		// One in braces is encrypted.
		if password := textAt(server, "password"); url != "" && password != "" && password[0] != '{' {
			if token := j.lend(Login{URL: url, Username: textAt(server, "username"), Secret: password}); token != "" {
				server.FindElement("password").SetText(token)
			}
		}
		for _, header := range server.FindElements(".//httpHeaders/*[name][value]") {
			token := j.header(url, textAt(header, "name"), textAt(header, "value"))
			if header.FindElement("value").SetText(token); token == "" {
				header.Parent().RemoveChild(header)
				j.withhold("a server's header")
			}
		}
	}
	j.element(document.Root(), "")
	copied := etree.NewDocumentWithRoot(document.Root())
	return copied.WriteToString()
}

func (j *job) element(e *etree.Element, key string) {
	for i, child := range slices.Backward(e.Child) {
		switch child := child.(type) {
		case *etree.Comment:
			j.Changed = j.Changed || secret.In(child.Data)
			e.RemoveChildAt(i)
		case *etree.Element:
			key := strings.TrimPrefix(key+"."+child.Tag, ".")
			if len(child.ChildElements()) > 0 {
				j.element(child, key)
			} else if value, keep := j.setting(key, child.Tag, textAt(child, ".")); keep {
				child.Child = nil
				child.SetText(value)
			} else {
				e.RemoveChildAt(i)
			}
		}
	}
}
