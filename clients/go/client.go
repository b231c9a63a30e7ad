// Package reprise sends events to a Reprise server, as Protobuf over HTTP.
//
// Events get ids before they are sent, so a retry never stores one twice.
package reprise

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/timestamppb"

	replayv1 "reprise/replay/v1"
)

const (
	firstPause   = 50 * time.Millisecond
	longestPause = 2 * time.Second
	// One server among several is given up on after so long.
	shortTimeout = 15 * time.Second
	// The server hangs up on more, which would look like a reason to try again.
	requestBytes = 32 << 20
)

// Client may be shared between goroutines.
type Client struct {
	// URL is the server's, such as http://127.0.0.1:7420, or those of a cluster's servers with commas
	// between them. When one fails, the client goes on to the next.
	URL string
	// Token is the bearer token, if the server wants one.
	Token string
	// Branch gets the events in place of the main line, if it is set.
	Branch string
	// HTTP makes the requests. Give it a transport of your own for other certificates.
	HTTP *http.Client
	// RetryFor is how long to keep trying while the server is busy or out of reach.
	RetryFor time.Duration
}

// inUse has an *atomic.Uint64 for each URL that names several servers. It counts the moves to another
// server. It lies outside Client, which callers may copy.
var inUse sync.Map

// NewClient makes a client that keeps trying for a minute.
func NewClient(url, token string) *Client {
	return &Client{URL: url, Token: token, HTTP: &http.Client{Timeout: time.Minute}, RetryFor: time.Minute}
}

// Error is a refusal by the server.
type Error struct {
	// Status is the HTTP status: 400 wrong, 409 a conflict, 413 beyond a limit.
	Status int
	// Detail names the place and the cause.
	Detail string
}

func (e *Error) Error() string {
	return fmt.Sprintf("reprise: %d: %s", e.Status, e.Detail)
}

// NewEvent makes an event with the payload packed into Any.
func NewEvent(entityType, entityID string, businessTime time.Time, payload proto.Message) (*replayv1.ReplayEvent, error) {
	packed, err := anypb.New(payload)
	if err != nil {
		return nil, err
	}
	return &replayv1.ReplayEvent{
		Header:   &replayv1.EventHeader{BusinessTime: timestamppb.New(businessTime)},
		Metadata: &replayv1.Metadata{EntityType: entityType, EntityId: entityID},
		Payload:  packed,
	}, nil
}

// Append stores events in one commit, and returns once they are durable.
// It sets the id of each event that has none.
func (c *Client) Append(ctx context.Context, events ...*replayv1.ReplayEvent) (*replayv1.AppendResponse, error) {
	return c.AppendRequest(ctx, &replayv1.AppendRequest{Events: events})
}

// AppendRequest is like Append, with all that a request can say, such as that it corrects events.
func (c *Client) AppendRequest(ctx context.Context, request *replayv1.AppendRequest) (*replayv1.AppendResponse, error) {
	servers := strings.Split(strings.ReplaceAll(c.URL, " ", ""), ",")
	for _, address := range servers {
		if server, err := url.Parse(address); err != nil || (server.Scheme != "http" && server.Scheme != "https") {
			return nil, fmt.Errorf("reprise: %q is not a server's URL, such as http://127.0.0.1:7420", address)
		}
	}
	for _, event := range request.Events {
		identify(event)
	}
	body, err := proto.Marshal(request)
	if err != nil {
		return nil, &Error{Status: http.StatusBadRequest, Detail: err.Error()}
	}
	deadline := time.Now().Add(c.RetryFor)
	for pause := firstPause; ; pause = min(2*pause, longestPause) {
		response, err := c.postToOne(ctx, servers, body)
		if err == nil || refusal(err) != 0 || time.Now().After(deadline) {
			return response, err
		}
		select {
		case <-ctx.Done():
			return nil, errors.Join(ctx.Err(), err)
		case <-time.After(pause):
		}
	}
}

func identify(event *replayv1.ReplayEvent) {
	if header := event.GetHeader(); header != nil && header.EventId == "" {
		header.EventId = rand.Text()
	}
}

// refusal gives the status of an error that another try would repeat, or 0. After a 500 it is
// unknown whether the events were stored, and their ids make another try safe.
func refusal(err error) int {
	var refused *Error
	if errors.As(err, &refused) && refused.Status < http.StatusInternalServerError {
		return refused.Status
	}
	return 0
}

// postToOne posts to the server that is in use, and moves on to the next if that fails.
func (c *Client) postToOne(ctx context.Context, servers []string, body []byte) (*replayv1.AppendResponse, error) {
	if len(servers) == 1 {
		return c.post(ctx, servers[0], body)
	}
	counter, _ := inUse.LoadOrStore(c.URL, new(atomic.Uint64))
	moves := counter.(*atomic.Uint64)
	seen := moves.Load()
	ctx, cancel := context.WithTimeout(ctx, shortTimeout)
	defer cancel()
	response, err := c.post(ctx, servers[seen%uint64(len(servers))], body)
	if err != nil && refusal(err) == 0 {
		moves.CompareAndSwap(seen, seen+1)
	}
	return response, err
}

func (c *Client) post(ctx context.Context, server string, body []byte) (*replayv1.AppendResponse, error) {
	address, err := url.JoinPath(server, "v1", "events")
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, address, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/x-protobuf")
	if c.Token != "" {
		request.Header.Set("Authorization", "Bearer "+c.Token)
	}
	if c.Branch != "" {
		request.Header.Set("Reprise-Branch", url.PathEscape(c.Branch))
	}
	if len(body) > requestBytes {
		return nil, &Error{Status: http.StatusRequestEntityTooLarge, Detail: "a request may have 32 MiB"}
	}
	response, err := c.HTTP.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	if err != nil {
		return nil, err
	}
	if response.StatusCode != http.StatusOK {
		refused := &Error{Detail: response.Status}
		// A proxy's answer is not JSON, and keeps the plain status as its detail.
		_ = json.Unmarshal(answer, refused)
		refused.Status = response.StatusCode
		return nil, refused
	}
	receipt := &replayv1.AppendResponse{}
	return receipt, proto.Unmarshal(answer, receipt)
}
