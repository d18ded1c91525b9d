package github

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
)

var project = []string{"acme/shop"}

// upstream knows one repository of the project's, with a pull request in it.
func upstream(request []byte) ([]byte, error) {
	switch text := string(request); {
	case strings.Contains(text, `"name":"shop"`):
		return []byte(`{"data": {"repository": {"id": "R_shop"}}}`), nil
	case strings.Contains(text, `"id":"PR_shop"`):
		return []byte(`{"data": {"node": {"repository": {"nameWithOwner": "Acme/Shop"}}}}`), nil
	case strings.Contains(text, `"id":"PR_other"`):
		return []byte(`{"data": {"node": {"repository": {"nameWithOwner": "acme/other"}}}}`), nil
	}
	return []byte(`{"data": {"node": null}}`), nil
}

func judged(content []byte) (*Request, error) {
	r, err := Judge(content, project)
	if err == nil {
		err = r.VetIDs(project, upstream)
	}
	return r, err
}

func TestRequestsAreHeldToTheProject(t *testing.T) {
	const own = `repository(owner: "acme", name: "shop")`
	variables := map[string]any{"owner": "ACME", "name": "shop", "other": "other", "input": map[string]any{"repositoryId": "R_shop", "title": "a", "projectIds": []string{}}}
	for query, want := range map[string]string{
		`query($owner: String!, $name: String!) { repository(owner: $owner, name: $name) { ...r parent { ...r } } } fragment r on Repository { id owner { login } }`: "",
		`{ viewer { login } A: __type(name: "A") { fields { name } } ` + own + ` { pullRequests { nodes { author { ... on User { name } } } } } }`:                   "",
		`mutation($input: I!) { createPullRequest(input: $input) { pullRequest { id url } } }`:                                                                       "",
		`mutation { addComment(input: {subjectId: "PR_shop", body: "a"}) { commentEdge { node { url } } } }`:                                                         "",
		`{ node(id: "PR_shop") { ... on PullRequest { title } } }`:                                                                                                   "",

		`query($other: String) { repository(owner: "acme", name: $other) { id } }`:                                                           "another repository",
		`query($unset: String = "other") { repository(owner: "acme", name: $unset) { id } }`:                                                 "another repository",
		`{ a: ` + own + ` { id } b: repository(owner: "acme", name: "other") { id } }`:                                                       "another repository",
		`{ ...f } fragment f on Query { repository(owner: "acme", name: "other") { id } }`:                                                   "another repository",
		`{ node(id: "PR_other") { id } }`:                                                                                                    "another repository",
		`{ node(id: "U_someone") { id } }`:                                                                                                   "another repository",
		`mutation { createIssue(input: {repositoryId: "R_other", title: "a"}) { issue { id } } }`:                                            "another repository",
		`mutation { createPullRequest(input: {repositoryId: "R_shop", headRepositoryId: "R_other"}) { a } }`:                                 "another repository",
		`mutation { addComment(input: {subjectId: "PR_other"}) { a } }`:                                                                      "another repository",
		`mutation { createIssue(input: {repositoryId: "R_other", repositoryId: "R_shop"}) { a } }`:                                           "has no repositoryId",
		`mutation { createIssue(input: {repositoryId: "R_shop", projectIds: ["P"]}) { a } }`:                                                 "outside",
		`mutation { addPullRequestReview(input: {pullRequestId: "PR_shop", event: APPROVE}) { a } }`:                                         "approve",
		`mutation { mergePullRequest(input: {pullRequestId: "PR_shop"}) { a } }`:                                                             "mergePullRequest",
		`mutation { createPullRequest: createCommitOnBranch(input: {repositoryId: "R_shop"}) { a } }`:                                        "createCommitOnBranch",
		`{ viewer { repositories { nodes { name } } } }`:                                                                                     "repositories",
		`{ viewer { pullRequests { nodes { body } } } }`:                                                                                     "pullRequests",
		`{ ` + own + ` { owner { repository(name: "other") { id } } } }`:                                                                     "repository is not",
		`{ ` + own + ` { parent { issues { nodes { body } } } } }`:                                                                           "issues",
		`{ ` + own + ` { tempCloneToken } }`:                                                                                                 "tempCloneToken",
		`{ search(type: ISSUE, query: "label:\"a b\" repo:acme/shop author:@me word") { nodes { id } } }`:                                    "",
		`{ search(type: ISSUE, query: "repo:acme/shop repo:acme/other") { issueCount } }`:                                                    "search",
		`{ search(type: ISSUE, query: "repo:acme/shop OR word") { issueCount } }`:                                                            "search",
		`{ search(type: ISSUE, query: "repo:acme/shop org:acme") { issueCount } }`:                                                           "search",
		`{ search(type: ISSUE, query: "-repo:acme/shop") { issueCount } }`:                                                                   "search",
		`{ search(type: ISSUE, query: "\" repo:acme/shop \"") { issueCount } }`:                                                              "search",
		`{ search(type: REPOSITORY, query: "repo:acme/shop") { issueCount } }`:                                                               "search",
		`{ search(type: ISSUE, query: "a") { nodes { id } } }`:                                                                               "search",
		`{ repository(owner: "acme", name: "shop", name: "other") { id } }`:                                                                  "twice",
		`{ ...f } fragment f on Query { viewer { login } } fragment f on Query { viewer { gists { nodes { a } } } }`:                         "twice",
		`query a { viewer { login } } mutation b { deleteRepository(input: {}) { a } }`:                                                      "one operation",
		`mutation { addPullRequestReview(input: {pullRequestId: "PR_shop", clientMutationId: 99999999999999999999, event: APPROVE}) { a } }`: "has no",
		`{ search(type: ISSUE, query: "repo:acme/shop` + strings.Repeat(" a", maxSearch) + `") { a } }`:                                      "search",
		`{` + strings.Repeat("...f ", 999) + `} fragment f on Query { ` + own + ` { id } }`:                                                  "more than",
		`{ ...f } fragment f on Query { ...f ...f }`:                                                                                         "more than",
		strings.Repeat("{a", maxTokens):                                                                                                      "tokens",
	} {
		content, _ := json.Marshal(body{Query: query, Variables: variables})
		if _, err := judged(content); (err == nil) != (want == "") || !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%.200s: got %v, want %q", query, err, want)
		}
	}
}

// What is sent is what was judged, so it passes again unchanged.
func FuzzJudge(f *testing.F) {
	f.Add([]byte(`{"query": "mutation{deleteRepository}", "QUERY": "{viewer{login}}", "id": "persisted"}`))
	f.Add([]byte(`{"query": "mutation($i:I){createIssue(input:$i){issue{id}}}", "variables": {"i": {"repositoryId": "R_shop", "n": 1e400}}}`))
	f.Fuzz(func(t *testing.T, content []byte) {
		r, err := judged(content)
		if err != nil {
			return
		}
		var fields map[string]json.RawMessage
		again, err := judged(r.Body)
		if _ = json.Unmarshal(r.Body, &fields); err != nil || string(again.Body) != string(r.Body) || fields["id"] != nil || fields["QUERY"] != nil {
			t.Fatalf("%q became %q (%v)", content, r.Body, err)
		}
	})
}
