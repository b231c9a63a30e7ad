package reprise

import (
	"context"
	"net/http"
	"slices"

	"google.golang.org/protobuf/proto"

	replayv1 "reprise/replay/v1"
)

const (
	queuedEvents = 10_000
	batchEvents  = 1000
	batchBytes   = 4 << 20
)

// Producer sends events in the order given. Those that arrive while a batch is under way form the
// next. An event that the server refuses fails alone.
type Producer struct {
	client     *Client
	queue      chan *Pending
	stopped    chan struct{}
	firstError error
}

// Pending is an event that a Producer has taken.
type Pending struct {
	event  *replayv1.ReplayEvent
	done   chan struct{}
	answer *replayv1.EventAnswer
	err    error
}

// NewProducer starts a producer. When ctx ends, what is still queued fails.
func (c *Client) NewProducer(ctx context.Context) *Producer {
	producer := &Producer{client: c, queue: make(chan *Pending, queuedEvents), stopped: make(chan struct{})}
	go producer.run(ctx)
	return producer
}

// Send queues a copy of an event, and sets the event's id if it has none. It waits while 10,000
// are queued. It must not be called after Close.
func (p *Producer) Send(event *replayv1.ReplayEvent) *Pending {
	identify(event)
	pending := &Pending{event: proto.CloneOf(event), done: make(chan struct{})}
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
		p.send(ctx, batch)
	}
}

// send halves a batch that is refused until the event at fault is alone.
func (p *Producer) send(ctx context.Context, batch []*Pending) {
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
	for index, pending := range batch {
		if pending.err = err; err == nil {
			pending.answer = response.Answers[index]
		}
		close(pending.done)
	}
	if p.firstError == nil {
		p.firstError = err
	}
}
