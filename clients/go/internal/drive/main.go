// Sends events for test_producers.py: one with nothing but protoc-gen-go's output, or many with the package.
package main

import (
	"bytes"
	"context"
	"fmt"
	"log"
	"net/http"
	"os"
	"strconv"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"reprise"
	replayv1 "reprise/replay/v1"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

// plain prints the payload's bytes.
func plain(url string) {
	payload := must(anypb.New(&replayv1.OrderStatusChanged{OrderId: "ORD-2024-001", OldStatus: "PENDING", NewStatus: "PAID"}))
	request := &replayv1.AppendRequest{Events: []*replayv1.ReplayEvent{{
		Header:   &replayv1.EventHeader{EventId: "e1", BusinessTime: timestamppb.Now()},
		Metadata: &replayv1.Metadata{EntityType: "orders", EntityId: "ORD-2024-001"},
		Payload:  payload,
	}}}
	response := must(http.Post(url+"/v1/events", "application/x-protobuf", bytes.NewReader(must(proto.Marshal(request)))))
	if response.StatusCode != http.StatusOK {
		log.Fatal(response.Status)
	}
	fmt.Printf("%x\n", payload.Value)
}

// many prints the number of each event that fails. Event 17 has no entity.
func many(url string, count int) {
	producer := reprise.NewClient(url, "").NewProducer(context.Background())
	var sent []*reprise.Pending
	for number := range count {
		entity := map[bool]string{true: "O1"}[number != 17]
		sent = append(sent, producer.Send(must(reprise.NewEvent("orders", entity, time.Now(), &replayv1.OrderStatusChanged{ChangedAtUnix: int64(number)}))))
	}
	if producer.Close() == nil {
		log.Fatal("Close gave no error")
	}
	for number, pending := range sent {
		if _, err := pending.Wait(); err != nil {
			fmt.Println(number)
		}
	}
}

// behind prints the error of each of four events, of which the second has an id that is taken.
func behind(url string) {
	producer := reprise.NewClient(url, "").NewProducer(context.Background())
	var sent []*reprise.Pending
	for _, names := range [][2]string{{"a", "O1"}, {"taken", "O1"}, {"b", "O2"}, {"c", "O1"}} {
		event := must(reprise.NewEvent("orders", names[1], time.Now(), &replayv1.OrderStatusChanged{}))
		event.Header.EventId = names[0]
		sent = append(sent, producer.Send(event))
	}
	for _, pending := range sent {
		_, err := pending.Wait()
		fmt.Printf("%q\n", fmt.Sprint(err))
	}
}

func main() {
	switch {
	case len(os.Args) == 2:
		plain(os.Args[1])
	case os.Args[2] == "behind":
		behind(os.Args[1])
	default:
		many(os.Args[1], must(strconv.Atoi(os.Args[2])))
	}
}
