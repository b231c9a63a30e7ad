// The benchmark's Go client. It appends batches for some seconds, and prints how many events it sent.
//
// Usage: load URL EVENTS_AT_A_TIME SECONDS
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"strconv"
	"time"

	"reprise"
	replayv1 "reprise/replay/v1"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func main() {
	client := reprise.NewClient(os.Args[1], "")
	events := make([]*replayv1.ReplayEvent, must(strconv.Atoi(os.Args[2])))
	end := time.Now().Add(must(time.ParseDuration(os.Args[3] + "s")))
	change := &replayv1.OrderStatusChanged{OldStatus: "PENDING", NewStatus: "PAID"}
	sent := 0
	for ; time.Now().Before(end); sent += len(events) {
		for index := range events {
			events[index] = must(reprise.NewEvent("orders", "ORD-"+strconv.Itoa(index), end, change))
		}
		must(client.Append(context.Background(), events...))
	}
	fmt.Println(sent)
}
