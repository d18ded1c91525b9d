package api

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	strict "sigs.k8s.io/json"

	"github.com/seamwall/seamwall/pkg/internal/fault"
	"github.com/seamwall/seamwall/pkg/internal/text"
)

// vetQuery refuses a parameter that is unknown, repeated or empty. Passing over one would widen the request.
func vetQuery(r *http.Request, known []string) error {
	values, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return fault.Invalid.Errorf("the query cannot be read: %v", err)
	}
	for _, name := range slices.Sorted(maps.Keys(values)) {
		switch {
		case len(known) == 0:
			return fault.Invalid.Errorf("unknown parameter %.40q (this call takes none)", name)
		case !slices.Contains(known, name):
			return fault.Invalid.Errorf("unknown parameter %.40q (%s)", name, text.Suggest(name, known))
		case len(values[name]) > 1 && name != "label":
			return fault.Invalid.Errorf("the parameter %s is given more than once", name)
		case strings.TrimSpace(values.Get(name)) == "":
			return fault.Invalid.Errorf("the parameter %s is empty (give a value, or leave it out)", name)
		}
	}
	r.Form = values // and never a body's
	return nil
}

// flags reads the parameters that are true or false.
func flags(r *http.Request, into map[string]*bool) (err error) {
	for name, flag := range into {
		if *flag, err = strconv.ParseBool(r.Form.Get(name)); err != nil && r.Form.Has(name) {
			return fault.Invalid.Errorf("%s is neither true nor false", name)
		}
	}
	return nil
}

var errNoObject = fault.Invalid.Errorf("the body must be a JSON object")

// decode reads a request's body, and refuses a field that is unknown or repeated. It also
// refuses an empty value for the fields that are named, whose absence means more than any value.
func decode(r *http.Request, into any, neverEmpty ...string) error {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return fault.Invalid.Of(err)
	}
	if len(bytes.TrimSpace(body)) == 0 {
		return errNoObject
	}
	problems, err := strict.UnmarshalStrict(body, into)
	if err = errors.Join(append(problems, err)...); err != nil {
		return fault.Invalid.Of(err)
	}
	var fields map[string]any
	if err := json.Unmarshal(body, &fields); err != nil || fields == nil {
		return errNoObject
	}
	for _, name := range neverEmpty {
		value, given := fields[name]
		if list, isList := value.([]any); given && (value == nil || value == "" || isList && (len(list) == 0 || slices.Contains(list, ""))) {
			return fault.Invalid.Errorf("the field %s is empty (give a value, or leave it out)", name)
		}
	}
	return nil
}
