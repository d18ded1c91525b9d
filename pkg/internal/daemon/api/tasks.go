package api

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/seamwall/seamwall/pkg/client"
	"github.com/seamwall/seamwall/pkg/internal/fault"
	"github.com/seamwall/seamwall/pkg/internal/host/network"
	"github.com/seamwall/seamwall/pkg/internal/host/resolvconf"
	"github.com/seamwall/seamwall/pkg/internal/secret"
	"github.com/seamwall/seamwall/pkg/internal/task"
	"github.com/seamwall/seamwall/pkg/internal/task/enforce"
	"github.com/seamwall/seamwall/pkg/internal/text"
	"github.com/seamwall/seamwall/pkg/policy"
)

// parsePolicy reads a policy as a file is read, so that no field is ignored.
func parsePolicy(r *http.Request, data []byte) (*policy.Policy, error) {
	policies, _, err := policy.Parse("policy", data)
	if err == nil && len(policies) != 1 {
		err = errors.New("a task takes one policy")
	}
	if err != nil {
		return nil, fault.Invalid.Of(err)
	}
	if policies[0].Spec.NamesSecret() && callerOf(r).UID != 0 {
		return nil, fault.Forbidden.Errorf("only root's policies may name a secret (lend your own with --secret, or use one from the daemon's --policy-dir by its name, with no flag that changes it)")
	}
	return policies[0], nil
}

const maxPublished = 256

func (a *Server) startTask(r *http.Request) (any, error) {
	var request struct {
		client.TaskSpec
		Policy json.RawMessage `json:"policy"`
	}
	if err := decode(r, &request); err != nil {
		return nil, err
	}
	err := errors.Join(checkFolders(request.Home, request.Writable), checkFolders(request.Project, nil), checkFolders(request.Folder, nil))
	if err != nil {
		return nil, fault.Invalid.Of(err)
	}
	caller := callerOf(r)
	spec := task.Spec{
		ID: request.ID, Labels: request.Labels, Follows: request.PolicyName != "", Owner: caller.PID, DNS: resolvconf.Read(),
		Origin: enforce.Origin{Caller: caller.user}, Home: request.Home, Writable: request.Writable, Confined: request.Confined,
		Secrets: request.Secrets, Roots: request.Roots, Seed: request.Seed, Project: request.Project, Command: text.Clip(request.Command, 255), Folder: request.Folder,
		Published: slices.Compact(slices.Sorted(slices.Values(request.Publish))),
	}
	if len(spec.Published) > maxPublished || slices.Contains(spec.Published, 0) {
		return nil, fault.Invalid.Errorf("a task can publish %d ports, each from 1 to 65535", maxPublished)
	}
	if len(request.Withheld) > client.MaxWithheld {
		return nil, fault.Invalid.Errorf("a task can have %d secrets withheld", client.MaxWithheld)
	}
	for _, each := range request.Withheld {
		spec.Withheld = append(spec.Withheld, secret.Print(each))
	}
	if request.Local {
		spec.Callers = network.Own()
	}
	if spec.User, err = caller.userFor(request.UID); err != nil {
		return nil, err
	}
	if !network.IsHome(network.InodeOf(spec.Owner)) {
		return nil, fault.Conflict.Errorf("the daemon is in another network namespace (use --state-dir for one of your own)")
	}
	if spec.Policy, err = a.choosePolicy(r, request.Policy, request.PolicyName); err != nil {
		return nil, err
	}
	defer a.catchUp(request.PolicyName, spec.Policy)
	return a.Tasks.Start(spec)
}

func (a *Server) choosePolicy(r *http.Request, given json.RawMessage, name string) (*policy.Policy, error) {
	switch {
	case (given == nil) == (name == ""):
		return nil, fault.Invalid.Errorf("give either policy or policyName")
	case name != "":
		return a.policy(name)
	}
	return parsePolicy(r, given)
}

// catchUp is for a policy whose file may have changed before its new task was there to be told.
func (a *Server) catchUp(name string, used *policy.Policy) {
	if name == "" {
		return
	}
	a.Policies.CatchUp(used)
}

func (a *Server) setPolicy(r *http.Request) (any, error) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return nil, fault.Invalid.Of(err)
	}
	p, err := parsePolicy(r, body)
	if err != nil {
		return nil, err
	}
	return a.Tasks.SetPolicy(r.PathValue("id"), p, callerOf(r).Actor)
}

func (a *Server) listTasks(r *http.Request) (any, error) {
	var all bool
	if err := flags(r, map[string]*bool{"all": &all}); err != nil {
		return nil, err
	}
	return slices.DeleteFunc(a.Tasks.List(), func(t client.Task) bool { return !callerOf(r).sees(&t.Task) || t.State == client.Detached && !all }), nil
}

func (a *Server) join(r *http.Request) (any, error) {
	return a.Tasks.Join(r.PathValue("id"), callerOf(r).Actor, callerOf(r).stillThere)
}

func (a *Server) allow(r *http.Request) (any, error) {
	var request struct {
		To  string           `json:"to"`
		For *policy.Duration `json:"for"`
	}
	if err := decode(r, &request, "for"); err != nil {
		return nil, err
	}
	grant := client.Grant{To: request.To}
	if request.For != nil {
		if grant.For = *request.For; grant.For <= 0 {
			return nil, fault.Invalid.Errorf("the length must be above 0 (leave it out to allow this until the task ends)")
		}
	}
	return a.Tasks.Allow(r.PathValue("id"), grant, callerOf(r).Actor)
}

func (a *Server) listAsks(r *http.Request) (any, error) {
	return slices.DeleteFunc(a.Tasks.Asks(), func(ask client.Ask) bool { return !callerOf(r).sees(&ask.Task) }), nil
}

func (a *Server) decline(r *http.Request) (any, error) {
	return a.Tasks.Decline(r.PathValue("id"), r.PathValue("name"), callerOf(r).Actor)
}

func (a *Server) lend(r *http.Request) (any, error) {
	var loan client.Loan
	if err := decode(r, &loan, "secrets"); err != nil {
		return nil, err
	}
	return a.Tasks.Lend(r.PathValue("id"), loan.Secrets, callerOf(r).Actor)
}

func (a *Server) pause(r *http.Request, resume bool) (any, error) {
	var pause client.Pause
	if err := decode(r, &pause, "task", "only"); err != nil {
		return nil, err
	}
	return a.Tasks.Pause(pause, resume, callerOf(r).Actor)
}

func checkFolders(home string, writable []string) error {
	const maxWritable = 256
	if len(writable) > maxWritable {
		return fmt.Errorf("the task is over the limit of %d writable folders", maxWritable)
	}
	for _, path := range append([]string{cmp.Or(home, "/")}, writable...) {
		if !filepath.IsAbs(path) || filepath.Clean(path) != path || len(path) >= unix.PathMax {
			return fmt.Errorf("%.200q is not a clean, absolute path", path)
		}
	}
	return nil
}
