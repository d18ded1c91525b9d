package api

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/netip"

	"github.com/seamwall/seamwall/pkg/client"
	"github.com/seamwall/seamwall/pkg/internal/fault"
	"github.com/seamwall/seamwall/pkg/internal/host/resolvconf"
	"github.com/seamwall/seamwall/pkg/internal/task"
	"github.com/seamwall/seamwall/pkg/internal/task/state"
)

func rootOnly(handle handler) handler {
	return func(r *http.Request) (any, error) {
		if callerOf(r).UID != 0 {
			return nil, fault.Forbidden.Errorf("only root may attach, suspend, detach or quarantine a task (use sudo)")
		}
		return handle(r)
	}
}

func (a *Server) attach(r *http.Request) (any, error) {
	var request struct {
		client.AttachSpec
		Policy json.RawMessage `json:"policy"`
	}
	if err := decode(r, &request, "cgroups", "interfaces", "addresses"); err != nil {
		return nil, err
	}
	err := errors.Join(checkFolders("", request.Writable), checkAttachment(&request.AttachSpec))
	if err != nil {
		return nil, fault.Invalid.Of(err)
	}
	spec := task.AttachSpec{AttachSpec: request.AttachSpec, ID: r.PathValue("id"), Actor: callerOf(r).Actor, DNS: resolvconf.Read()}
	if c := spec.Container; c != nil && len(c.Resolvers) > 0 {
		spec.DNS = resolvconf.Of(c.Resolvers, c.Search)
	}
	if spec.Container != nil {
		spec.Labels = task.WithListed(spec.Labels, spec.Container.Labels, a.Labels)
	}
	if spec.Resume != nil {
		if err := a.resume(&spec, request.Policy == nil && spec.PolicyName == ""); err != nil {
			return nil, fault.Invalid.Errorf("the task cannot be resumed: %v", err)
		}
	}
	if spec.Policy == nil {
		if spec.Policy, err = a.choosePolicy(r, request.Policy, spec.PolicyName); err != nil {
			return nil, err
		}
	}
	defer a.catchUp(spec.PolicyName, spec.Policy)
	attached, err := a.Tasks.Attach(spec)
	if err == nil && spec.PolicyName != "" {
		if fault := a.Policies.FaultOf(spec.PolicyName); fault != nil {
			attached.Warnings = append(attached.Warnings, "it has the policy's last good version: "+fault.Error())
		}
	}
	return attached, err
}

// resume gives a task that followed its policy's name this node's policy of that name, if there is one.
func (a *Server) resume(spec *task.AttachSpec, keepsPolicy bool) (err error) {
	if spec.Suspension, err = state.ParseSuspension(spec.Resume); err != nil {
		return err
	} else if spec.Suspension.ID != spec.ID {
		return fmt.Errorf("it is task %.140q that was suspended", spec.Suspension.ID)
	}
	name := spec.Suspension.Policy.Metadata.Name
	if _, absent := a.policy(name); keepsPolicy && spec.Suspension.Follows && absent == nil {
		spec.PolicyName = name
	} else if keepsPolicy {
		spec.Policy = spec.Suspension.Policy
	}
	return nil
}

func checkAttachment(spec *client.AttachSpec) error {
	for i, p := range spec.Addresses {
		if p.Addr().Is4In6() {
			p = netip.PrefixFrom(p.Addr().Unmap(), p.Bits()-96)
		}
		if spec.Addresses[i] = p.Masked(); !p.IsValid() {
			return errors.New("an address is empty")
		}
	}
	if spec.PID < 0 || spec.Container != nil && spec.PID == 0 {
		return errors.New("the pid must be a process's")
	}
	return nil
}

func (a *Server) detach(r *http.Request) (any, error) {
	var how client.Detachment
	if err := decode(r, &how); err != nil {
		return nil, err
	}
	return a.Tasks.Detach(r.PathValue("id"), how, callerOf(r).Actor)
}

func (a *Server) quarantine(r *http.Request) (any, error) {
	return a.Tasks.Quarantine(r.PathValue("id"), r.Method == http.MethodDelete, callerOf(r).Actor)
}
