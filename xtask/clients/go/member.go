// Consumers in groups. `drivers::consumer_group` defines what they note.

package main

import (
	"context"
	"fmt"
	"os"
)

type member struct{ name, history string }

// join starts the member, and returns what makes it leave.
func (m member) join(client library, topic string, with settings) func() {
	ctx, cancel := context.WithCancel(context.Background())
	left := make(chan struct{})
	go func() {
		defer close(left)
		if err := client.consume(ctx, m, topic, with); err != nil {
			m.note(fmt.Sprintf("failed %q", err))
		}
	}()
	return func() {
		cancel()
		<-left
	}
}

func (m member) note(event string) {
	history := must(os.OpenFile(m.history, os.O_APPEND|os.O_WRONLY, 0))
	must(fmt.Fprintln(history, m.name, event))
	check(history.Close())
}

func (m member) notePartitions(event, topic string, partitions []int32) {
	for _, partition := range partitions {
		event += fmt.Sprintf(" %s/%d", topic, partition)
	}
	m.note(event)
}

func (m member) noteRead(topic string, partition int32, offset int64, value []byte) {
	m.note(fmt.Sprintf("read %s/%d %d %s", topic, partition, offset, value))
}
