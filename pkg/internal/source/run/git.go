package run

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/seamwall/seamwall/pkg/internal/handoff/formats"
	"github.com/seamwall/seamwall/pkg/internal/host/nofollow"
	"github.com/seamwall/seamwall/pkg/internal/secret"
	"github.com/seamwall/seamwall/pkg/internal/source/run/mounts"
	"github.com/seamwall/seamwall/pkg/internal/text"
)

// ownGitDir returns the folder that has the workspace's index, wherever its .git says that is.
func (p *Plan) ownGitDir() string {
	dotGit := filepath.Join(p.sandbox.workspace[0], ".git")
	if own, isLink := strings.CutPrefix(firstLine(dotGit), "gitdir: "); isLink {
		return locate(p.sandbox.workspace[0], own)
	}
	return locate("/", dotGit)
}

// furnishGit takes the files in the workspace that are hidden. Call it with the user's rights.
func (p *Plan) furnishGit(hidden hiding) error {
	if len(p.sandbox.workspace) > 0 {
		p.checkLayout()
	}
	users, projects := lastOf(p.gitConfigs...), string(p.read(p.gitDir()+"/config", formats.MaxSize))
	p.checkSigning(lastOf(append(p.gitConfigs, projects)...))
	// Git is to add no blank file, and to take each that it tracks for what it has.
	if len(hidden.tracked) > 0 {
		p.setGit([2]string{"filter.seamwall-hidden.clean", "git cat-file blob :0:%f"}, [2]string{"filter.seamwall-hidden.smudge", "cat"}, [2]string{"filter.seamwall-hidden.required", "true"})
	}
	return errors.Join(
		p.extendGit(users, "core.excludesfile", "ignore", hidden.paths, ""),
		p.extendGit(users, "core.attributesfile", "attributes", hidden.tracked, " filter=seamwall-hidden -text"))
}

// extendGit gives git one of the user's lists of patterns, with more in it.
func (p *Plan) extendGit(config map[string]string, key, name string, paths []string, suffix string) error {
	if len(paths) == 0 {
		return nil
	}
	_, list := p.readSettings(p.onHost(cmp.Or(config[key], "$XDG_CONFIG_HOME/git/"+name)))
	for _, path := range paths {
		list += "\n/" + strings.NewReplacer(" ", "[[:space:]]", "\t", "[[:space:]]", "\n", "[[:space:]]").Replace(escapeGlob(path)) + suffix
	}
	p.setGit([2]string{key, settingsFolder + "/" + name})
	_, err := p.writeCopy("settings/"+name, secret.Mask(list)+"\n", 0)
	return err
}

// lastOf returns the value that counts for each key of some configs.
func lastOf(configs ...string) map[string]string {
	last := map[string]string{}
	for _, config := range configs {
		_, _ = formats.MapGit([]byte(config), func(e formats.Entry) (formats.Entry, bool) { // git says what is wrong with it
			last[strings.ToLower(e.Key)] = e.Value
			return e, false
		})
	}
	return last
}

// checkLayout says what to add for a repository that has parts elsewhere. A task could have written where, so they are not shared unasked.
func (p *Plan) checkLayout() {
	s, own := p.sandbox, p.ownGitDir()
	if own != "" && !s.all().Shows(own) {
		p.notef("git will not work, since its folder is outside the workspace and does not lead back (if it is this project's, add --rw %s)", text.ShellWord(strings.Split(own, "/worktrees/")[0]))
	}
	objects := p.gitDir() + "/objects"
	if borrowed := firstLine(objects + "/info/alternates"); borrowed != "" && !s.all().Shows(locate(objects, borrowed)) {
		p.notef("git may not work, since the repository borrows objects from another (if you meant it to, add --ro %s)", text.ShellWord(cmp.Or(locate(objects, borrowed), borrowed)))
	}
	// Without their .git files, git would prune the other work trees.
	for dir, dotGit := range p.workTrees() {
		if back, isLink := strings.CutPrefix(firstLine(dotGit), "gitdir: "); isLink && locate("/", dotGit) == dotGit && locate(filepath.Dir(dotGit), back) == dir && !s.all().Shows(dotGit) {
			s.covers = append(s.covers, hosts(mounts.ReadOnly, dotGit))
		}
	}
}

// workTrees returns where the repository says that the .git of each linked one is, by its folder there.
func (p *Plan) workTrees() map[string]string {
	const most = 256
	all, common := map[string]string{}, p.gitDir()
	others, _ := os.ReadDir(common + "/worktrees") // it may have none
	for _, other := range others[:min(len(others), most)] {
		dir := filepath.Join(common, "worktrees", other.Name())
		if dotGit := firstLine(dir + "/gitdir"); filepath.IsAbs(dotGit) && filepath.Base(dotGit) == ".git" {
			all[dir] = filepath.Clean(dotGit)
		} else if filepath.Base(dotGit) == ".git" {
			all[dir] = filepath.Join(dir, dotGit)
		}
	}
	return all
}

// strayWorkTrees says where those are that a task has made beside the project, and so in its own home.
func (p *Plan) strayWorkTrees() (notes []string) {
	for _, dotGit := range p.workTrees() {
		if rest, inHome := strings.CutPrefix(dotGit, p.sandbox.homeAt+"/"); inHome && !exists(dotGit) && firstLine(filepath.Join(p.sandbox.home.Path, rest)) != "" {
			notes = append(notes, fmt.Sprintf("made the work tree %s in its private home (to have it: mv %s %s)",
				filepath.Dir(dotGit), text.ShellWord(filepath.Join(p.sandbox.home.Path, filepath.Dir(rest))), text.ShellWord(filepath.Dir(dotGit))))
		}
	}
	return notes
}

// checkSigning turns it off where it cannot work, so that the task can commit at all.
func (p *Plan) checkSigning(config map[string]string) {
	isOn := func(key string) bool {
		value, isSet := config[key]
		return isSet && !slices.Contains([]string{"false", "no", "off", "0"}, strings.ToLower(value))
	}
	keys := slices.DeleteFunc([]string{"commit.gpgsign", "tag.gpgsign"}, func(key string) bool { return !isOn(key) })
	keyring := locate("/", p.onHost("$GNUPGHOME"))
	switch {
	case len(keys) == 0 || config["gpg.format"] == "ssh" && p.opts.SSHAgent != "":
		return
	case config["gpg.format"] == "ssh":
		p.notef("the task's commits are not signed, since it has no key (add --ssh-agent)")
	case slices.ContainsFunc(p.sandbox.given, func(m mounts.Mount) bool { return nofollow.Within(m.Path, keyring) && keyring != "" }):
		return
	default:
		p.notef("the task's commits are not signed, since gpg's agent would let it decrypt too (sign them afterwards with git rebase --force-rebase, or use an SSH key and --ssh-agent)")
	}
	for _, key := range keys {
		p.setGit([2]string{key, "false"})
	}
}
