package formats

import (
	"slices"
	"strings"
)

// An aliasRule says which of a git command's arguments act outside the repository.
type aliasRule struct {
	letters string // its short options that run a program, or read or write a named file
	remote  bool   // its operands can name a place to send to or fetch from
	verbs   string // if not empty, its first operand must be one of these
}

// aliasCommands are from each command's page in git's Documentation folder. Any other
// may act: it changes settings, starts a tool, writes where it is told to, or is a program on the PATH.
var aliasCommands = func() map[string]aliasRule {
	rules := map[string]aliasRule{
		"commit": {letters: "Ft"}, "tag": {letters: "F"}, "notes": {letters: "F"}, "grep": {letters: "Of"}, "blame": {letters: "S"},
		"merge": {letters: "Fs"}, "rebase": {letters: "xs"}, "format-patch": {letters: "o"},
		"fetch": {remote: true}, "push": {remote: true}, "pull": {letters: "s", remote: true}, "ls-remote": {remote: true},
		"remote": {remote: true, verbs: "show prune update get-url"}, "worktree": {verbs: "list prune"}, "submodule": {remote: true, verbs: "status summary update init sync"},
		"bisect": {verbs: "start good bad old new skip reset log"}, "config": {verbs: "list get"},
	}
	for command := range strings.FieldsSeq(`add am branch cat-file check-ignore checkout cherry cherry-pick clean count-objects describe diff diff-files
		diff-index diff-tree for-each-ref fsck gc log ls-files ls-tree merge-base mv name-rev prune range-diff reflog reset restore rev-list rev-parse
		revert rm shortlog show show-branch show-ref stash status switch symbolic-ref update-index verify-commit verify-tag version whatchanged`) {
		rules[command] = aliasRule{}
	}
	return rules
}()

// actingOptions may be given by any start of their names.
var actingOptions = strings.Fields(`exec output output-directory upload-pack receive-pack open-files-in-pager file template strategy no-index
	contents signature-file description-file pathspec-from-file repo reference directory unsafe-paths suffix help edit-description`)

// wholeOptions are harmless, though each is how an acting one starts.
var wholeOptions = []string{"edit", "sign", "no", "patch", "path"}

// isPlainAlias reports whether a git alias can neither run a program, nor reach a file or a server of its own choosing.
func isPlainAlias(alias string) bool {
	words, ok := splitAlias(alias)
	if !ok || len(words) == 0 {
		return false
	}
	rule, known := aliasCommands[words[0]]
	if words[0] == "config" && len(words) > 1 && slices.Contains([]string{"-l", "--list", "--get", "--get-all", "--get-regexp"}, words[1]) {
		words[1] = "get"
	} else if words[0] == "config" && len(words) == 1 {
		return true // it does what its user types
	}
	operands := 0
	for _, word := range words[1:] {
		switch name, _, _ := strings.Cut(strings.TrimPrefix(word, "--"), "="); {
		case word == "--" || word == "-":
		case strings.HasPrefix(word, "--"):
			if !slices.Contains(wholeOptions, name) && slices.ContainsFunc(actingOptions, func(option string) bool { return strings.HasPrefix(option, name) }) {
				return false
			}
		case strings.HasPrefix(word, "-"):
			if strings.ContainsAny(word, rule.letters) {
				return false
			}
		default:
			operands++
			leadsOut := strings.HasPrefix(word, "/") || strings.HasPrefix(word, "~") || word == ".." || strings.Contains(word, "../")
			if leadsOut || operands == 1 && rule.verbs != "" && !slices.Contains(strings.Fields(rule.verbs), word) || rule.remote && isPlace(word, operands) {
				return false
			}
		}
	}
	return known
}

// isPlace tells a repository's address from a remote's name. A later operand is mostly a refspec, unless an option has taken the first.
func isPlace(word string, position int) bool {
	host, _, hasColon := strings.Cut(word, ":")
	isRef := position > 1 && (host == "HEAD" || strings.HasPrefix(strings.TrimPrefix(host, "+"), "refs/"))
	return hasColon && !isRef || position == 1 && strings.ContainsAny(word, "/.")
}

// splitAlias reads quotes and backslashes as git's split_cmdline does.
func splitAlias(alias string) (words []string, ok bool) {
	var word []byte
	var quote byte
	for i := 0; i < len(alias); i++ {
		switch c := alias[i]; {
		case quote == 0 && (isGitSpace(c) || c == '\v' || c == '\f'):
			if len(word) > 0 {
				words, word = append(words, string(word)), nil
			}
		case quote == 0 && (c == '\'' || c == '"'):
			quote = c
		case c == quote:
			quote = 0
		case c == '\\' && quote != '\'':
			if i++; i == len(alias) {
				return nil, false
			}
			word = append(word, alias[i])
		default:
			word = append(word, c)
		}
	}
	if len(word) > 0 {
		words = append(words, string(word))
	}
	return words, quote == 0
}
