package reprise

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"sync/atomic"

	"google.golang.org/protobuf/proto"

	replayv1 "reprise/replay/v1"
)

const (
	queuedEvents = 10_000
	batchEvents  = 1000
	batchBytes   = 4 << 20
)

// Producer sends events in the order given. Those that arrive while a batch is under way form the
// next.
//
// When an event fails for good, the events of its entity that are queued behind it fail too. So
// they can all be sent again in their order. Other entities' events go on.
type Producer struct {
	client     *Client
	queue      chan *Pending
	stopped    chan struct{}
	firstError error
	given      atomic.Uint64
	failures   map[entity]failure
}

type entity struct{ entityType, id string }

type failure struct {
	// err is the error for the events behind the one that failed.
	err error
	// The events with a higher number were given after the failure, and are sent.
	given uint64
}

// Pending is an event that a Producer has taken.
type Pending struct {
	event  *replayv1.ReplayEvent
	number uint64
	done   chan struct{}
	answer *replayv1.EventAnswer
	err    error
}

// NewProducer starts a producer. When ctx ends, what is still queued fails.
func (c *Client) NewProducer(ctx context.Context) *Producer {
	producer := &Producer{client: c, queue: make(chan *Pending, queuedEvents), stopped: make(chan struct{})}
	producer.failures = map[entity]failure{}
	go producer.run(ctx)
	return producer
}

// Send queues a copy of an event, and sets the event's id if it has none. It waits while 10,000
// are queued. It must not be called after Close.
func (p *Producer) Send(event *replayv1.ReplayEvent) *Pending {
	identify(event)
	pending := &Pending{event: proto.CloneOf(event), number: p.given.Add(1), done: make(chan struct{})}
	p.queue <- pending
	return pending
}

// Close waits for all that is queued. If any event of this producer has failed, it returns the first error.
func (p *Producer) Close() error {
	close(p.queue)
	<-p.stopped
	return p.firstError
}

// Wait returns when the event is durable, or has failed for good.
func (p *Pending) Wait() (*replayv1.EventAnswer, error) {
	<-p.done
	return p.answer, p.err
}

func (p *Producer) run(ctx context.Context) {
	defer close(p.stopped)
	for first := range p.queue {
		batch, size := []*Pending{first}, proto.Size(first.event)
		for len(p.queue) > 0 && len(batch) < batchEvents && size < batchBytes {
			next := <-p.queue
			batch, size = append(batch, next), size+proto.Size(next.event)
		}
		last := batch[len(batch)-1].number
		p.send(ctx, batch)
		if len(p.queue) == 0 {
			maps.DeleteFunc(p.failures, func(_ entity, failed failure) bool { return failed.given <= last })
		}
	}
}

func (p *Pending) entity() entity {
	return entity{p.event.GetMetadata().GetEntityType(), p.event.GetMetadata().GetEntityId()}
}

func (p *Pending) finish(answer *replayv1.EventAnswer, err error) {
	p.answer, p.err = answer, err
	close(p.done)
}

// failIfBehind fails an event that is queued behind one that has failed, and says whether it did.
func (p *Producer) failIfBehind(pending *Pending) bool {
	failed, found := p.failures[pending.entity()]
	if !found || pending.number > failed.given {
		return false
	}
	pending.finish(nil, failed.err)
	return true
}

func (p *Producer) giveUp(batch []*Pending, err error) {
	given := p.given.Load()
	if p.firstError == nil {
		p.firstError = err
	}
	for _, pending := range batch {
		if p.failIfBehind(pending) {
			continue
		}
		id := pending.event.GetHeader().GetEventId()
		behind := fmt.Errorf("it was queued behind the event '%s', which failed: %w", id, err)
		p.failures[pending.entity()] = failure{behind, given}
		pending.finish(nil, err)
	}
}

// send halves a batch that is refused until the event at fault is alone.
func (p *Producer) send(ctx context.Context, batch []*Pending) {
	if batch = slices.DeleteFunc(batch, p.failIfBehind); len(batch) == 0 {
		return
	}
	events := make([]*replayv1.ReplayEvent, len(batch))
	for index, pending := range batch {
		events[index] = pending.event
	}
	response, err := p.client.Append(ctx, events...)
	ofOneEvent := []int{http.StatusBadRequest, http.StatusConflict, http.StatusRequestEntityTooLarge}
	if len(batch) > 1 && slices.Contains(ofOneEvent, refusal(err)) {
		p.send(ctx, batch[:len(batch)/2])
		p.send(ctx, batch[len(batch)/2:])
		return
	}
	if err != nil {
		p.giveUp(batch, err)
		return
	}
	for index, pending := range batch {
		pending.finish(response.Answers[index], nil)
	}
}
