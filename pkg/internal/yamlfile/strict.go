package yamlfile

import (
	"errors"
	"io"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"
)

// A List takes one value as a list of one.
type List[T any] []T

// UnmarshalYAML is for package yaml.
func (l *List[T]) UnmarshalYAML(decode func(any) error) error {
	var k kind
	if err := decode(&k); err != nil || k.Kind == yaml.SequenceNode {
		return decode((*[]T)(l))
	}
	*l = make(List[T], 1)
	return decode(&(*l)[0])
}

type kind struct{ yaml.Kind }

func (k *kind) UnmarshalYAML(n *yaml.Node) error {
	k.Kind = Resolve(n).Kind
	return nil
}

// Strict reads each document of a file into a struct, and refuses a field that the struct lacks.
func Strict[T any](data []byte) (documents []T, _ error) {
	content, problem := DecodeText(data)
	if problem != nil {
		return nil, errors.New(problem.Message)
	}
	decoder := yaml.NewDecoder(strings.NewReader(content))
	for decoder.KnownFields(true); ; {
		var d T
		if err := decoder.Decode(&d); errors.Is(err, io.EOF) {
			return documents, nil
		} else if err != nil {
			message := regexp.MustCompile(`^yaml: (unmarshal errors:\s*)?| (in type|into) [][\w.]+`).ReplaceAllString(err.Error(), "")
			if strings.HasSuffix(message, "cannot start any token") {
				message += " (such as a tab used as indentation, or a Markdown fence)"
			}
			return nil, errors.New(message)
		}
		documents = append(documents, d)
	}
}
