package probe

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"time"

	"github.com/miekg/dns"
)

// Command is the hidden command that runs Inside.
const Command = "internal-probe"

const patience = 5 * time.Second

// An attempt is one thing for Inside to do.
type attempt struct {
	Network, Address string // tcp, unix, dns or file
	Text             string // to send, ask for or write
}

// Inside is the process that a probe starts in a task. It prints what went wrong with its attempt, or nothing.
func Inside() error {
	var a attempt
	if err := json.NewDecoder(os.Stdin).Decode(&a); err != nil {
		return err
	}
	if err := a.make(); err != nil {
		fmt.Print(err)
	}
	return nil
}

var errNoSuchName = errors.New("no such name")

func (a attempt) make() error {
	switch a.Network {
	case "file":
		return os.WriteFile(a.Address, []byte(a.Text), 0o700)
	case "dns":
		answer, _, err := (&dns.Client{Timeout: patience}).Exchange(new(dns.Msg).SetQuestion(a.Text+".", dns.TypeA), a.Address)
		if err == nil && answer.Rcode == dns.RcodeNameError {
			return errNoSuchName
		}
		return err
	}
	conn, err := net.DialTimeout(a.Network, a.Address, patience)
	if err != nil {
		return err
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(patience))
	if _, err = conn.Write([]byte(a.Text)); err == nil {
		_, err = conn.Read(make([]byte, 1))
	}
	return err
}
