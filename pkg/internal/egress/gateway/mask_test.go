package gateway

import (
	"net/http/httptest"
	"testing"
)

func TestCloneTokenIsStarredWhereverTheAnswerIsCut(t *testing.T) {
	const answer, want = `[{"temp_clone_token": "ABC", "a": "b"}, {"temp_clone_token":null,"c":"temp_clone_token","temp_clone_token":"DE"}]`,
		`[{"temp_clone_token": "***", "a": "b"}, {"temp_clone_token":null,"c":"temp_clone_token","temp_clone_token":"**"}]`
	for cut := range len(answer) {
		got := httptest.NewRecorder()
		m := newMasker(got, []string{"the-secret"})
		m.member = &member{name: `"temp_clone_token"`}
		_, _ = m.Write([]byte(answer[:cut]))
		_, _ = m.Write([]byte(answer[cut:]))
		if m.finish(); got.Body.String() != want {
			t.Errorf("cut at %d: %s", cut, got.Body)
		}
	}
}
