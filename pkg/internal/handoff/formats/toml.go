package formats

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/pelletier/go-toml/v2"
)

// tomlToJSON lets the two formats share one walk.
func tomlToJSON(content []byte) ([]byte, error) {
	values := 0
	for _, separator := range []string{"[", "{", "=", "."} {
		values += bytes.Count(content, []byte(separator))
	}
	if values > maxValues { // which bounds the parser's depth and time
		return nil, errTooMany
	}
	tree := map[string]any{}
	if err := toml.Unmarshal(bytes.TrimPrefix(content, []byte("\ufeff")), &tree); err != nil {
		if place := (*toml.DecodeError)(nil); errors.As(err, &place) {
			line, _ := place.Position()
			return nil, fmt.Errorf("it is not valid TOML: line %d: %.200s", line, err.Error())
		}
		return nil, fmt.Errorf("it is not valid TOML: %.200s", err.Error())
	}
	return json.Marshal(tree)
}

func tomlEntries(content []byte, keys Keys) ([]Entry, error) {
	tree, err := tomlToJSON(content)
	if err != nil {
		return nil, err
	}
	return jsonEntries(tree, keys)
}
