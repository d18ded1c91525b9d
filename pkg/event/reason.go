package event

// Reason says why an event has its verdict.
type Reason string

// Reasons to allow.
const (
	ReasonAddressRule Reason = "address-rule"
	ReasonNameRule    Reason = "name-rule"
	ReasonResolver    Reason = "resolver"
	ReasonReply       Reason = "reply"
)

// Reasons to refuse traffic.
const (
	ReasonNotAllowed     Reason = "not-allowed"
	ReasonDenyRule       Reason = "deny-rule"
	ReasonMetadata       Reason = "metadata-address"
	ReasonPrivateAddress Reason = "private-address"
	ReasonNotResolver    Reason = "not-resolver"
	ReasonBadQuestion    Reason = "bad-question"
	ReasonNameNotAllowed Reason = "name-not-allowed"
	ReasonNotResolved    Reason = "name-not-resolved"
	ReasonNoName         Reason = "no-name"
	ReasonQUIC           Reason = "quic"
	ReasonProtocol       Reason = "protocol"
	ReasonIPOptions      Reason = "ip-options"
	ReasonRevoked        Reason = "revoked"
	ReasonUnchecked      Reason = "unchecked"
)

// Reasons of a limit or lost event.
const (
	ReasonQuota  Reason = "quota"
	ReasonRate   Reason = "rate"
	ReasonBudget Reason = "budget"
	ReasonTTL    Reason = "ttl"
	ReasonLogIO  Reason = "log-unwritable"
)

// ReasonMarked is the reason of a handoff event.
const ReasonMarked Reason = "written-by-task"

// Reasons of task, admin and gap events.
const (
	ReasonStarted       Reason = "started"
	ReasonEnded         Reason = "ended"
	ReasonApproved      Reason = "approved"
	ReasonPolicyChanged Reason = "policy-changed"
	ReasonPolicyFault   Reason = "policy-fault"
	ReasonReset         Reason = "reset"
	ReasonUnavailable   Reason = "unavailable"
	ReasonFirewall      Reason = "firewall-flushed"
	ReasonMarksLost     Reason = "marks-lost"
)

var meanings = map[Reason]string{
	ReasonAddressRule:    "an allow rule lists the address",
	ReasonNameRule:       "an allow rule lists the name",
	ReasonResolver:       "DNS to one of the task's resolvers, where each question is judged",
	ReasonReply:          "a reply to a connection made into the task",
	ReasonNotAllowed:     "no allow rule matches",
	ReasonDenyRule:       "a deny rule matches",
	ReasonMetadata:       "a cloud metadata address needs a rule with that exact address",
	ReasonPrivateAddress: "the name resolves to a private address, and its rule lacks private: true",
	ReasonNotResolver:    "DNS goes only to the task's resolvers",
	ReasonBadQuestion:    "the DNS message is not one ordinary question",
	ReasonNameNotAllowed: "the TLS server name or HTTP Host is not allowed",
	ReasonNotResolved:    "the task did not resolve that name to this address",
	ReasonNoName:         "the connection did not begin with a TLS server name or HTTP Host",
	ReasonQUIC:           "the name inside QUIC cannot be checked; clients fall back to TCP",
	ReasonProtocol:       "only TCP and UDP sockets are allowed",
	ReasonIPOptions:      "IP options and extension headers can reroute a packet",
	ReasonRevoked:        "a new policy no longer allows this open flow",
	ReasonUnchecked:      "the packet did not reach the daemon for its name check",
	ReasonQuota:          "the task is past one of its quotas",
	ReasonRate:           "the task is sending faster than its rate",
	ReasonBudget:         "the task has used its budget",
	ReasonTTL:            "the task is past its TTL",
	ReasonLogIO:          "the log could not be written",
	ReasonMarked:         "a task wrote the file, and nobody has approved it",
	ReasonStarted:        "the task started",
	ReasonEnded:          "the task ended",
	ReasonApproved:       "a file was approved",
	ReasonPolicyChanged:  "a live task got a new policy",
	ReasonPolicyFault:    "a policy file is bad, so its last good version stays in force",
	ReasonReset:          "everything was removed from the kernel",
	ReasonUnavailable:    "the kernel cannot enforce a feature that the task would have had",
	ReasonFirewall:       "Seamwall's nftables table was removed, and has been put back",
	ReasonMarksLost:      "the marks did not survive a reboot or a reset",
}

// Meaning returns a phrase that explains the reason, or the reason itself if it
// is from a later release.
func (r Reason) Meaning() string {
	if m, ok := meanings[r]; ok {
		return m
	}
	return string(r)
}
