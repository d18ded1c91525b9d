package github

import "strings"

// These are the fields that gh's commands for pull requests and issues use. A field that
// has none below it is a plain value, and is not listed.

// mutations has the key of each one's input that says what it acts on. None changes a branch, or a setting.
var mutations = map[string]string{
	"createPullRequest": "repositoryId", "updatePullRequest": "pullRequestId", "closePullRequest": "pullRequestId", "reopenPullRequest": "pullRequestId",
	"markPullRequestReadyForReview": "pullRequestId", "convertPullRequestToDraft": "pullRequestId", "requestReviews": "pullRequestId",
	"addPullRequestReview": "pullRequestId", "createIssue": "repositoryId", "updateIssue": "id", "closeIssue": "issueId", "reopenIssue": "issueId",
	"addComment": "subjectId", "updateIssueComment": "id", "addLabelsToLabelable": "labelableId", "removeLabelsFromLabelable": "labelableId",
}

var harmlessIDs = strings.Fields("clientMutationId labelIds milestoneId assigneeIds userIds teamIds botIds")

// within lead from what is in a repository to more that is.
var within = strings.Fields(`
	nodes edges node pageInfo pullRequest pullRequests issue issues issueOrPullRequest comments commentEdge issueComment
	labels labelable milestone milestones reactionGroups reviews latestReviews pullRequestReview reviewRequests reviewThreads files
	commits commit authors mergeCommit potentialMergeCommit autoMergeRequest statusCheckRollup contexts checkSuite workflowRun workflow
	checkRunCountsByState statusContextCountsByState defaultBranchRef baseRef ref compare branchProtectionRule
	issueTemplates pullRequestTemplates licenseInfo primaryLanguage latestRelease`)

// outwards lead out of it.
var outwards = strings.Fields(`
	owner author user users assignees assignableUsers assignedActors requestedReviewer mergedBy enabledBy
	parent repository baseRepository headRepository headRepositoryOwner forks projectCards projectItems`)

// naming are all that may be followed outside.
var naming = strings.Fields("nodes pageInfo owner organization defaultBranchRef project column fieldValueByName")
