// The commands, on kafka-go. It has no transactional producer.

package main

import (
	"context"
	"errors"
	"iter"
	"sync"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/sasl"
	"github.com/segmentio/kafka-go/sasl/plain"
	"github.com/segmentio/kafka-go/sasl/scram"
)

type kafkaGo struct{ address string }

// Each call gets a transport of its own, since the shared one keeps metadata for seconds.
func (k kafkaGo) client() *kafka.Client {
	return &kafka.Client{Addr: kafka.TCP(k.address), Transport: &kafka.Transport{}}
}

func (k kafkaGo) reader(topic string, partition int) *kafka.Reader {
	return kafka.NewReader(kafka.ReaderConfig{
		Brokers: []string{k.address}, Topic: topic, Partition: partition, MaxWait: 200 * time.Millisecond,
	})
}

func (k kafkaGo) write(topic string, with settings, waves iter.Seq[[]record]) (offsets []int64) {
	writer := kafka.Writer{
		Addr:                   kafka.TCP(k.address),
		Transport:              &kafka.Transport{},
		Topic:                  topic,
		RequiredAcks:           kafka.RequiredAcks(acksOf(with)),
		AllowAutoTopicCreation: with["allow.auto.create.topics"] == "true",
		BatchTimeout:           10 * time.Millisecond,
		Completion: func(messages []kafka.Message, _ error) {
			for _, message := range messages {
				offsets = append(offsets, message.Offset)
			}
		},
	}
	if codec, found := with["compression.type"]; found {
		check(writer.Compression.UnmarshalText([]byte(codec)))
	}
	for records := range waves {
		check(writer.WriteMessages(context.Background(), kafkaGoMessages(records)...))
	}
	check(writer.Close())
	return offsets
}

func kafkaGoMessages(records []record) (messages []kafka.Message) {
	for _, each := range records {
		message := kafka.Message{Time: each.time, Key: each.key, Value: each.value}
		for _, h := range each.headers {
			message.Headers = append(message.Headers, kafka.Header{Key: h.key, Value: []byte(h.value)})
		}
		messages = append(messages, message)
	}
	return messages
}

func (k kafkaGo) read(topic string, count int) {
	reader := k.reader(topic, 0)
	for range count {
		message := must(reader.ReadMessage(context.Background()))
		read := record{time: message.Time, key: message.Key, value: message.Value}
		for _, h := range message.Headers {
			read.headers = append(read.headers, header{h.Key, string(h.Value)})
		}
		read.print(message.Offset)
	}
	check(reader.Close())
}

func (k kafkaGo) lookup(topic string, at time.Time) int64 {
	connection := must(kafka.DialLeader(context.Background(), "tcp", k.address, topic, 0))
	defer connection.Close()
	return must(connection.ReadOffset(at))
}

func (k kafkaGo) create(topic string, partitions int, with settings) {
	wanted := kafka.TopicConfig{Topic: topic, NumPartitions: partitions, ReplicationFactor: 1}
	for key, value := range with {
		wanted.ConfigEntries = append(wanted.ConfigEntries, kafka.ConfigEntry{ConfigName: key, ConfigValue: value})
	}
	request := kafka.CreateTopicsRequest{Topics: []kafka.TopicConfig{wanted}}
	check(must(k.client().CreateTopics(context.Background(), &request)).Errors[topic])
}

func (k kafkaGo) remove(topic string) {
	request := kafka.DeleteTopicsRequest{Topics: []string{topic}}
	check(must(k.client().DeleteTopics(context.Background(), &request)).Errors[topic])
}

func (k kafkaGo) topics() (names []string) {
	for _, topic := range must(k.client().Metadata(context.Background(), &kafka.MetadataRequest{})).Topics {
		names = append(names, topic.Name)
	}
	return names
}

func (kafkaGo) login(topic, address string, with settings) bool {
	user, password := with["sasl.username"], with["sasl.password"]
	mechanism := map[string]sasl.Mechanism{
		"PLAIN":         plain.Mechanism{Username: user, Password: password},
		"SCRAM-SHA-256": must(scram.Mechanism(scram.SHA256, user, password)),
		"SCRAM-SHA-512": must(scram.Mechanism(scram.SHA512, user, password)),
	}[with["sasl.mechanism"]]
	writer := kafka.Writer{
		Addr:         kafka.TCP(address),
		Transport:    &kafka.Transport{TLS: tlsOf(with), SASL: mechanism},
		Topic:        topic,
		RequiredAcks: kafka.RequireAll,
		BatchSize:    1,
	}
	err := writer.WriteMessages(context.Background(), kafka.Message{Value: []byte("x")})
	if errors.Is(err, kafka.SASLAuthenticationFailed) {
		return false
	}
	check(errors.Join(err, writer.Close()))
	return true
}

func (k kafkaGo) consume(ctx context.Context, who member, topic string, with settings) error {
	config := kafka.ConsumerGroupConfig{
		ID:               with["group.id"],
		Brokers:          []string{k.address},
		Dialer:           &kafka.Dialer{ClientID: with["client.id"]},
		Topics:           []string{topic},
		JoinGroupBackoff: 200 * time.Millisecond,
	}
	setMillis(&config.SessionTimeout, with, "session.timeout.ms")
	setMillis(&config.HeartbeatInterval, with, "heartbeat.interval.ms")
	group, err := kafka.NewConsumerGroup(config)
	if err != nil {
		return err
	}
	for {
		generation, err := group.Next(ctx)
		switch {
		case ctx.Err() != nil:
			return group.Close()
		case err == nil:
			// The library joins again only once this has returned.
			generation.Start(func(ctx context.Context) { k.serve(ctx, who, topic, generation) })
		case !errors.Is(err, kafka.RebalanceInProgress):
			return errors.Join(err, group.Close())
		}
	}
}

// serve reads and commits the partitions of one generation.
func (k kafkaGo) serve(ctx context.Context, who member, topic string, generation *kafka.Generation) {
	var partitions []int32
	for _, assigned := range generation.Assignments[topic] {
		partitions = append(partitions, int32(assigned.ID))
	}
	who.notePartitions("gained", topic, partitions)
	var readers sync.WaitGroup
	for _, assigned := range generation.Assignments[topic] {
		readers.Go(func() {
			reader := k.reader(topic, assigned.ID)
			defer reader.Close()
			check(reader.SetOffset(assigned.Offset))
			for {
				message, err := reader.ReadMessage(ctx)
				if ctx.Err() != nil {
					return
				}
				check(err)
				who.noteRead(topic, int32(assigned.ID), message.Offset, message.Value)
				check(generation.CommitOffsets(map[string]map[int]int64{topic: {assigned.ID: message.Offset + 1}}))
			}
		})
	}
	<-ctx.Done()
	readers.Wait()
	who.notePartitions("released", topic, partitions)
}
