// Linearizable reads a history of appends and reads as JSON, and has Porcupine judge it.
//
// The model is a log that only grows. An append's result is its position, and a read's is the count
// of all events.
package main

import (
	"encoding/json"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/anishathalye/porcupine"
)

type operation struct {
	IsAppend bool  `json:"is_append"`
	Began    int64 `json:"began"`
	Ended    int64 `json:"ended"`
	Result   int   `json:"result"`
}

func step(state, isAppend, result any) (bool, any) {
	count := state.(int)
	if isAppend.(bool) {
		count++
	}
	return count == result.(int), count
}

func main() {
	var operations []operation
	if err := json.NewDecoder(os.Stdin).Decode(&operations); err != nil {
		log.Fatal(err)
	}
	history := make([]porcupine.Operation, len(operations))
	for index, it := range operations {
		history[index] = porcupine.Operation{Input: it.IsAppend, Output: it.Result, Call: it.Began, Return: it.Ended}
	}
	model := porcupine.Model{Init: func() any { return 0 }, Step: step}
	fmt.Println(porcupine.CheckOperationsTimeout(model, history, 5*time.Minute))
}
