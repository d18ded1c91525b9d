// Orchestrator shows what a platform for microVMs asks of Seamwall in each step of a sandbox's life.
//
//	orchestrator create  ID VETH ADDRESS TENANT POLICY
//	orchestrator suspend ID >state
//	orchestrator resume  ID VETH ADDRESS <state
//	orchestrator remove  ID
package main

import (
	"context"
	"errors"
	"io"
	"log"
	"net/netip"
	"os"

	"github.com/seamwall/seamwall/pkg/client"
)

func main() {
	node, err := client.New(os.Getenv("SEAMWALL_STATE_DIR"))
	if err == nil {
		err = step(context.Background(), node, os.Args[1:])
	}
	if err != nil {
		log.Fatal(err)
	}
}

func step(ctx context.Context, node *client.Client, args []string) error {
	switch {
	case len(args) == 6 && args[0] == "create":
		return attach(ctx, node, args[1], args[2], args[3], client.AttachSpec{Labels: map[string]string{"tenant": args[4]}, PolicyName: args[5]})
	case len(args) == 2 && args[0] == "suspend": // once the machine is paused, and before its link goes
		state, err := node.Suspend(ctx, args[1])
		if err == nil {
			_, err = os.Stdout.Write(state) // keep it with the machine's snapshot, as a secret
		}
		return err
	case len(args) == 4 && args[0] == "resume": // on any node
		state, err := io.ReadAll(os.Stdin)
		if err != nil {
			return err
		}
		return attach(ctx, node, args[1], args[2], args[3], client.AttachSpec{Resume: state})
	case len(args) == 2 && args[0] == "remove": // its slot stays cut off until the next sandbox is attached there
		_, err := node.Detach(ctx, args[1], client.Detachment{})
		return err
	}
	return errors.New("usage: orchestrator create ID VETH ADDRESS TENANT POLICY | suspend ID | resume ID VETH ADDRESS | remove ID")
}

// attach takes a slot's veth, and the address that the guest's packets have on it. Run the machine only if it returns nil. It can be repeated.
func attach(ctx context.Context, node *client.Client, id, veth, address string, spec client.AttachSpec) error {
	addr, err := netip.ParseAddr(address)
	if err != nil {
		return err
	}
	spec.Interfaces, spec.Addresses = []string{veth}, []netip.Prefix{netip.PrefixFrom(addr, addr.BitLen())}
	_, err = node.Attach(ctx, id, spec)
	return err
}
