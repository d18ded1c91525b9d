package run

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/seamwall/seamwall/pkg/internal/handoff/formats"
	"github.com/seamwall/seamwall/pkg/internal/host/nofollow"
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
func (p *Plan) furnishGit(hidden []string) error {
	if len(p.sandbox.workspace) > 0 {
		p.checkLayout()
		p.gitConfigs = append(p.gitConfigs, string(p.read(p.gitDir()+"/config", formats.MaxSize)))
	}
	last := map[string]string{}
	for _, config := range p.gitConfigs {
		_, _ = formats.MapGit([]byte(config), func(e formats.Entry) (formats.Entry, bool) { // git says what is wrong with it
			last[strings.ToLower(e.Key)] = e.Value
			return e, false
		})
	}
	p.checkSigning(last)
	if len(hidden) == 0 {
		return nil
	}
	// git add would fail on what covers a file.
	_, ignored := p.readSettings(p.onHost(cmp.Or(last["core.excludesfile"], "$XDG_CONFIG_HOME/git/ignore")))
	if slices.ContainsFunc(p.gitConfigs[max(len(p.gitConfigs)-1, 0):], func(own string) bool { return strings.Contains(strings.ToLower(own), "excludesfile") }) {
		ignored = "" // the project's own config could name any file
	}
	literal := strings.NewReplacer(" ", `\ `, "\n", "?").Replace
	for _, path := range hidden {
		ignored += "\n/" + literal(escapeGlob(path))
	}
	p.setGit([2]string{"core.excludesFile", settingsFolder + "/ignore"})
	_, err := p.writeCopy("settings/ignore", ignored+"\n", 0)
	return err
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
	const most = 256
	others, _ := os.ReadDir(p.gitDir() + "/worktrees") // it may have none
	for _, other := range others[:min(len(others), most)] {
		dir := filepath.Join(p.gitDir(), "worktrees", other.Name())
		dotGit := locate(dir, firstLine(dir+"/gitdir"))
		if back, isLink := strings.CutPrefix(firstLine(dotGit), "gitdir: "); isLink && filepath.Base(dotGit) == ".git" && locate(filepath.Dir(dotGit), back) == dir && !s.all().Shows(dotGit) {
			s.covers = append(s.covers, hosts(mounts.ReadOnly, dotGit))
		}
	}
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
