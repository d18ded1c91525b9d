// Package secret tells what looks like a secret, by its name or by its form.
package secret

import (
	"path"
	"slices"
	"strings"
	"unicode"
)

var (
	// A word that ends so is enough, wherever it stands in a name.
	endings = strings.Fields("token secret secrets password passwd passphrase apikey credential credentials authorization cookie smtppass storepass keypass")
	// These mean too many things, unless they come last.
	lastWords = strings.Fields("key keys pass pwd pw auth pat bearer dsn otp")
	// A name that ends so only says something about a secret.
	descriptors = strings.Fields("file files path dir folder home url uri endpoint type method helper provider providers command cmd " +
		"limit store storage var variable env name names id mode ttl ms timeout count length size enabled budget threshold")
	// What people write where a secret could be.
	plainValues = strings.Fields("true false yes no on off none null nil allow deny ask auto default required optional string basic bearer oauth enabled disabled")
)

// words splits a name in any usual style, and leaves out its numbers.
func words(name string) (all []string) {
	start, last := -1, ' '
	for i, c := range name + " " {
		if start >= 0 && (!unicode.IsLetter(c) || unicode.IsUpper(c) && unicode.IsLower(last)) {
			all, start = append(all, strings.ToLower(name[start:i])), -1
		}
		if last = c; start < 0 && unicode.IsLetter(c) {
			start = i
		}
	}
	return all
}

// IsName reports whether a variable or a setting of that name usually holds a secret.
func IsName(name string) bool {
	all := words(name)
	if len(all) == 0 || slices.Contains(descriptors, all[len(all)-1]) || name == "PWD" {
		return false
	}
	last := all[len(all)-1]
	return slices.Contains(lastWords, last) || name == "sonar.login" || name == "npmAuthIdent" || slices.ContainsFunc(all, func(word string) bool {
		return slices.ContainsFunc(endings, func(ending string) bool { return strings.HasSuffix(word, ending) })
	})
}

// Is reports whether a name and a value make a secret as a whole.
func Is(name, value string) bool { return IsName(name) && !isPlain(value) }

// tokenPrefix begins a task's own token, which is of no use to anyone else.
const tokenPrefix = "seamwall_"

// isPlain is for a switch, a small number, a task's token, and what only refers to a variable.
func isPlain(value string) bool {
	value = strings.Trim(value, `"' `)
	value = strings.TrimPrefix(strings.TrimPrefix(value, "Bearer "), "gho_")
	name, isVariable := strings.CutPrefix(value, "$")
	return len(value) < 6 && strings.Trim(value, "0123456789") == "" || slices.Contains(plainValues, strings.ToLower(value)) || value == Withheld ||
		strings.HasPrefix(value, tokenPrefix) && strings.Trim(value[len(tokenPrefix):], "0123456789abcdef") == "" ||
		isVariable && strings.Trim(name, "ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_") == "" ||
		slices.ContainsFunc([]string{"${", "{env:", "{file:"}, func(start string) bool {
			return strings.HasPrefix(value, start) && strings.HasSuffix(value, "}") && !strings.Contains(value, ":-")
		})
}

// LooksRandom reports whether a value is one long word of letters in both cases and digits.
func LooksRandom(value string) bool {
	return len(value) >= 24 && !strings.ContainsFunc(value, func(c rune) bool { return !isWordRune(c) && c != '=' && c != '+' }) &&
		strings.ContainsFunc(value, unicode.IsUpper) && strings.ContainsFunc(value, unicode.IsLower) && strings.ContainsFunc(value, unicode.IsDigit)
}

func isWordRune(c rune) bool {
	return c|0x20 >= 'a' && c|0x20 <= 'z' || c >= '0' && c <= '9' || c == '_' || c == '-'
}

// MayBeIn reports whether a file is of a kind that people keep secrets in, by its name.
func MayBeIn(file string) bool {
	file = strings.ToLower(file)
	return strings.HasPrefix(file, ".") || strings.HasPrefix(file, "id_") || strings.HasSuffix(file, "rc") || strings.Contains(file, "config") || IsName(strings.Split(file, ".")[0]) ||
		slices.Contains([]string{".json", ".toml", ".yaml", ".yml", ".ini", ".conf", ".cfg", ".env", ".properties", ".xml", ".pem", ".key", ".tfvars"}, path.Ext(file))
}
