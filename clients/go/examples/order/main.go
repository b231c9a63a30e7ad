// Sends one change of an order to the server at the given URL.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"time"

	"reprise"
	replayv1 "reprise/replay/v1"
)

func main() {
	url := "http://127.0.0.1:7420"
	if len(os.Args) > 1 {
		url = os.Args[1]
	}
	producer := reprise.NewClient(url, os.Getenv("REPRISE_TOKEN")).NewProducer(context.Background())

	paidAt := time.Date(2024, 3, 15, 10, 0, 0, 0, time.UTC)
	change := &replayv1.OrderStatusChanged{OrderId: "ORD-2024-001", OldStatus: "PENDING", NewStatus: "PAID", ChangedAtUnix: paidAt.Unix()}
	event, err := reprise.NewEvent("orders", change.OrderId, paidAt, change)
	if err != nil {
		log.Fatal(err)
	}
	event.Header.EventId = "ORD-2024-001-paid"
	answer, err := producer.Send(event).Wait()
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("stored at position", answer.Position)
	if err := producer.Close(); err != nil {
		log.Fatal(err)
	}
}
