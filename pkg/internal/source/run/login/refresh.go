package login

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/seamwall/seamwall/pkg/internal/host/nofollow"
	"github.com/seamwall/seamwall/pkg/internal/source/run/profile"
	"github.com/seamwall/seamwall/pkg/internal/source/run/settings"
	"github.com/seamwall/seamwall/pkg/internal/text"
)

const (
	// margin is longer than the agents' own, so that one on the host mostly finds the work done.
	margin   = 10 * time.Minute
	patience = 20 * time.Second
	maxFile  = 1 << 20
)

// A Subscription is a login in a file that the host's own agent uses too. Call its methods with the user's rights.
type Subscription struct {
	profile.Refresh
	Path, Key string // of its access token
	Lock      string // where the agent's own is on the host, or ""
	Program   string // the agent's real path
	Client    *http.Client

	unsaved *settings.Object // a refresh token serves once, so its successor is kept until the disk takes it
}

func (s *Subscription) read() (*settings.Object, error) {
	if s.unsaved != nil {
		return s.unsaved, nil
	}
	f, err := nofollow.Open(s.Path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	content, err := f.Read(maxFile)
	decoded, notText := text.Decode(content)
	if err = cmp.Or(err, notText); err != nil {
		return nil, err
	}
	return settings.Parse("json", decoded)
}

func (s *Subscription) isDue(login *settings.Object) bool {
	milliseconds, _ := strconv.ParseFloat(login.Find(s.Expires), 64) // then it is 0
	if parts := strings.Split(login.Find(s.Key), "."); s.Expires == "" && len(parts) == 3 {
		var claims struct{ Exp float64 }
		payload, _ := base64.RawURLEncoding.DecodeString(parts[1]) // likewise
		_ = json.Unmarshal(payload, &claims)
		milliseconds = 1000 * claims.Exp
	}
	return milliseconds > 0 && time.Until(time.UnixMilli(int64(milliseconds))) < margin && login.Find(s.Token) != ""
}

// Current returns the access token, which it refreshes if that is due. With an error, it may still return the earlier one.
func (s *Subscription) Current() (string, error) {
	login, err := s.read()
	if err != nil {
		return "", err
	} else if !s.isDue(login) && s.unsaved == nil {
		return login.Find(s.Key), nil
	}
	unlock, err := s.lock()
	if err != nil {
		return login.Find(s.Key), err
	}
	defer unlock()
	if login, err = s.read(); err != nil { // whoever had the lock may have done it
		return "", err
	}
	if s.isDue(login) {
		if err := s.exchange(login); err != nil {
			return login.Find(s.Key), err
		}
		s.unsaved = login
	}
	return login.Find(s.Key), s.save()
}

// lock keeps out other runs and, if it has a lock of its own, the host's agent.
func (s *Subscription) lock() (unlock func(), _ error) {
	folder, err := os.Open(filepath.Dir(s.Path))
	if err != nil {
		return nil, err
	}
	const stale = 2 * patience
	for end := time.Now().Add(stale + patience); time.Now().Before(end); time.Sleep(50 * time.Millisecond) {
		if errors.Is(unix.Flock(int(folder.Fd()), unix.LOCK_EX|unix.LOCK_NB), unix.EWOULDBLOCK) {
			continue
		} else if s.Lock == "" {
			return func() { _ = folder.Close() }, nil
		}
		if err = os.Mkdir(s.Lock, 0o700); err == nil {
			return func() { _, _ = os.Remove(s.Lock), folder.Close() }, nil
		} else if info, absent := os.Stat(s.Lock); absent != nil && !errors.Is(err, os.ErrExist) {
			break
		} else if absent == nil && time.Since(info.ModTime()) > stale {
			_ = os.Remove(s.Lock) // the next turn says what is wrong
		}
	}
	return nil, errors.Join(cmp.Or(err, errors.New("another program keeps it locked")), folder.Close())
}

func (s *Subscription) save() error {
	if s.unsaved == nil {
		return nil
	}
	content, err := s.unsaved.Encode("json")
	if err != nil {
		return err
	}
	f, err := nofollow.Open(s.Path)
	if err != nil {
		return err
	}
	defer f.Close()
	if err = f.Replace([]byte(content)); err == nil {
		s.unsaved = nil
	}
	return err
}

// exchange is never cut short by the end of a run, which would lose the new refresh token.
func (s *Subscription) exchange(login *settings.Object) error {
	if err := unix.Faccessat2(unix.AT_FDCWD, filepath.Dir(s.Path), unix.W_OK, unix.AT_EACCESS); err != nil {
		return fmt.Errorf("its folder cannot be written: %w", err)
	}
	fields, err := s.client()
	if err != nil {
		return err
	}
	fields["grant_type"], fields["refresh_token"] = "refresh_token", login.Find(s.Token)
	form := url.Values{}
	for name, value := range fields {
		form.Set(name, value)
	}
	body, kind := form.Encode(), "application/x-www-form-urlencoded"
	if encoded, err := json.Marshal(fields); s.JSON && err == nil {
		body, kind = string(encoded), "application/json"
	}
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, s.URL, strings.NewReader(body))
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", kind)
	response, err := s.Client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	var answer struct {
		Access  string  `json:"access_token"`
		Refresh string  `json:"refresh_token"`
		ID      string  `json:"id_token"`
		Seconds float64 `json:"expires_in"`
	}
	if json.NewDecoder(io.LimitReader(response.Body, maxFile)).Decode(&answer) != nil || answer.Access == "" {
		return fmt.Errorf("%s answered %d, with no token", s.URL, response.StatusCode)
	}
	now := time.Now()
	for key, value := range map[string]any{
		s.Key: answer.Access, s.Token: answer.Refresh, s.ID: answer.ID, s.Time: now.UTC().Format(time.RFC3339),
		s.Expires: json.Number(strconv.FormatInt(now.UnixMilli()+int64(1000*cmp.Or(answer.Seconds, time.Hour.Seconds())), 10)),
	} {
		if key != "" && value != "" {
			login.Set(key, value)
		}
	}
	return nil
}

// client returns the fields that say which program is asking.
func (s *Subscription) client() (map[string]string, error) {
	if s.ClientIn == nil {
		return map[string]string{"client_id": s.Refresh.Client}, nil
	}
	id, err := regexp.Compile(s.ClientIn.ID)
	secret, another := regexp.Compile(s.ClientIn.Secret)
	if err = errors.Join(err, another); err != nil {
		return nil, err
	}
	files, _ := filepath.Glob(filepath.Join(filepath.Dir(s.Program), s.ClientIn.Files)) // then there are none
	for _, file := range files {
		content, _ := os.ReadFile(file) // likewise
		if a, b := id.FindSubmatch(content), secret.FindSubmatch(content); len(a) == 2 && len(b) == 2 {
			return map[string]string{"client_id": string(a[1]), "client_secret": string(b[1])}, nil
		}
	}
	return nil, errors.New("its OAuth client was not found in the agent's files")
}
