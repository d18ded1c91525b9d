// Package profile reads what tools and agents need of a sandbox. docs/profiles.md describes the format.
package profile

import (
	"github.com/seamwall/seamwall/pkg/internal/yamlfile"
)

type words = yamlfile.List[string]

// Needs are those of one tool, or of several. Each path may begin with ~ or hold variables.
type Needs struct {
	// Places has the variables that move a tool's files, with the usual place of each. A sandbox has them there.
	Places map[string]string
	// Variables are globs for those that a task gets. Caches name somewhere to write, and pass only if the task can.
	Variables, Caches words
	Set               map[string]string // unless the task has them already

	Show     words // read-only
	Installs words // folders that have the host's entries, read-only, and can gain the task's
	Path     words // such folders for programs, which go on PATH
	Secrets  words // hidden, wherever they really are
	Settings yamlfile.List[File]
}

// A File is one of settings, of which the task gets a copy without the secrets.
type File struct {
	File   string
	From   words // where the host has it, if that is not File; the first that exists counts
	Format string

	// These are globs over dotted keys. Without Take, all are taken.
	Take, Drop words
	Follow     words // whose values name files that are shown too
	Run        words // whose values are commands, of which the programs and scripts are shown too
	// Own makes the copy writable. These keys stay as the task left them.
	Own words
	Set map[string]any
	// Add has items for lists, and members for objects, beside the user's own.
	Add map[string]any
	// Inherit is the member in which a server lists the variables that it gets, if it does not get all.
	Inherit string

	// Registry says that the logins in it are for reading packages.
	Registry bool
	Servers  yamlfile.List[Server]
}

// A Server says where a File has a URL beside a login for it.
type Server struct {
	At      string // a glob for the keys of such objects; empty is the top
	URL     words  // members; "." is the object's own key
	Headers words  // members that are objects of headers
	Key     words  // members that hold a key
	// Variable lists members that name a variable with a key.
	Variable words
	// Header is where a key goes. Without it, that is Authorization: Bearer.
	Header string
}

// An Agent is a program that `run --agent` knows.
type Agent struct {
	Name  string `yaml:"-"`
	Needs `yaml:",inline"`

	Command string
	// Subcommands are its own, though the system may have a command of that name.
	Subcommands words
	// Allow lists the rules that it always gets, and SignIn those that it gets if no login is found.
	Allow  yamlfile.List[Rule]
	SignIn yamlfile.List[Rule] `yaml:"signIn"`
	Logins yamlfile.List[Login]
	// Expected are globs for its own refusals that it does without, as "PROGRAM → TARGET". They are logged, but not printed.
	Expected words
	// Tell says how its model hears of refusals. A hook in its settings reads one of the Pipes, which gives its template
	// filled in, or nothing. Those and the Files are in /run/seamwall-settings/told.
	Tell struct{ Pipes, Files map[string]string }
}

// A Rule is as in a policy.
type Rule struct {
	Preset   string
	To       words
	Requests words
}

// A Login is one way to reach a model. Of several with one Name, the first that is found counts.
type Login struct {
	Name string
	From yamlfile.List[Source]
	When *Condition
	// Base is where the user may have named an upstream in place of the first.
	Base      yamlfile.List[Source]
	Upstreams yamlfile.List[Upstream]
	Header    string
	Token     words // the variables that get the task's token

	// These are for the task. In their values, $token is its token and $tail the end of that.
	Env map[string]string
	Set map[string]map[string]any // by the File that they go in

	Refresh *Refresh
}

// A Condition holds if a source has a text.
type Condition struct {
	Source `yaml:",inline"`
	Is     string
}

// An Upstream is as in a credential, but its paths begin where its URL ends.
type Upstream struct {
	URL   string
	Allow words
}

// A Source is where a text may be on the host.
type Source struct {
	Variable string
	File     string
	Format   string // of the File; by default JSON
	Key      string // a glob; the first that matches counts
	// Command is run outside the sandbox, and so is what the Key holds if Shell is set.
	Command words
	Shell   bool
}

// A Refresh says how an OAuth login in a JSON file is kept valid. Its keys are in the file of the login's Source.
type Refresh struct {
	URL    string
	JSON   bool // the request is, rather than a form
	Client string
	// ClientIn is for a client that has a secret, which is read from the agent's own files when it is needed.
	ClientIn *ClientIn `yaml:"clientIn"`

	Token string // the key of the refresh token
	// Expires is the key of a time in milliseconds. Without it, the access token is a JWT that says.
	Expires string
	ID      string // the key of the ID token
	Time    string // the key of when it was last refreshed
	// Lock is a folder that the agent makes while it refreshes.
	Lock string
}

// ClientIn finds a client in the files beside an agent's program. ID and Secret are regular expressions with one group.
type ClientIn struct{ Files, ID, Secret string }
