// The commands, on Sarama.

package main

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/IBM/sarama"
	"github.com/xdg-go/scram"
)

type saramaLibrary struct{ address string }

func (s saramaLibrary) seeds() []string {
	return []string{s.address}
}

func producerConfig(with settings) *sarama.Config {
	config := sarama.NewConfig()
	config.Producer.Return.Successes = true
	config.Producer.RequiredAcks = sarama.RequiredAcks(acksOf(with))
	if codec, found := with["compression.type"]; found {
		check(config.Producer.Compression.UnmarshalText([]byte(codec)))
	}
	if with["enable.idempotence"] == "true" {
		config.Producer.Idempotent, config.Net.MaxOpenRequests = true, 1
	}
	return config
}

func encoderOf(bytes []byte) sarama.Encoder {
	if bytes == nil {
		return nil
	}
	return sarama.ByteEncoder(bytes)
}

func (s saramaLibrary) write(topic string, with settings, waves iter.Seq[[]record]) (offsets []int64) {
	producer := must(sarama.NewSyncProducer(s.seeds(), producerConfig(with)))
	for records := range waves {
		messages := saramaMessages(topic, records)
		check(producer.SendMessages(messages))
		for _, message := range messages {
			offsets = append(offsets, message.Offset)
		}
	}
	check(producer.Close())
	return offsets
}

func saramaMessages(topic string, records []record) (messages []*sarama.ProducerMessage) {
	for _, each := range records {
		message := &sarama.ProducerMessage{
			Topic: topic, Timestamp: each.time, Key: encoderOf(each.key), Value: encoderOf(each.value),
		}
		for _, h := range each.headers {
			pair := sarama.RecordHeader{Key: []byte(h.key), Value: []byte(h.value)}
			message.Headers = append(message.Headers, pair)
		}
		messages = append(messages, message)
	}
	return messages
}

func (s saramaLibrary) read(topic string, count int) {
	config := sarama.NewConfig()
	config.Consumer.IsolationLevel = sarama.ReadCommitted
	consumer := must(sarama.NewConsumer(s.seeds(), config))
	partition := must(consumer.ConsumePartition(topic, 0, sarama.OffsetOldest))
	for range count {
		message := <-partition.Messages()
		read := record{time: message.Timestamp, key: message.Key, value: message.Value}
		for _, h := range message.Headers {
			read.headers = append(read.headers, header{string(h.Key), string(h.Value)})
		}
		read.print(message.Offset)
	}
	check(errors.Join(partition.Close(), consumer.Close()))
}

func (s saramaLibrary) lookup(topic string, at time.Time) int64 {
	client := must(sarama.NewClient(s.seeds(), nil))
	defer client.Close()
	return must(client.GetOffset(topic, 0, at.UnixMilli()))
}

func (s saramaLibrary) create(topic string, partitions int, with settings) {
	admin := must(sarama.NewClusterAdmin(s.seeds(), nil))
	defer admin.Close()
	entries := map[string]*string{}
	for key, value := range with {
		entries[key] = &value
	}
	detail := sarama.TopicDetail{NumPartitions: int32(partitions), ReplicationFactor: 1, ConfigEntries: entries}
	check(admin.CreateTopic(topic, &detail, false))
}

func (s saramaLibrary) remove(topic string) {
	admin := must(sarama.NewClusterAdmin(s.seeds(), nil))
	defer admin.Close()
	check(admin.DeleteTopic(topic))
}

func (s saramaLibrary) topics() []string {
	admin := must(sarama.NewClusterAdmin(s.seeds(), nil))
	defer admin.Close()
	return slices.Collect(maps.Keys(must(admin.ListTopics())))
}

func (s saramaLibrary) transact(id, topic string, steps []string) {
	config := producerConfig(settings{"enable.idempotence": "true"})
	config.Producer.Transaction.ID = id
	config.Producer.Partitioner = sarama.NewManualPartitioner
	producer := must(sarama.NewSyncProducer(s.seeds(), config))
	defer producer.Close()
	for _, step := range steps {
		if producer.TxnStatus()&sarama.ProducerTxnFlagInTransaction == 0 {
			check(producer.BeginTxn())
		}
		switch step {
		case "pause":
			pause()
		case "commit":
			check(producer.CommitTxn())
			fmt.Println("committed")
		case "abort":
			check(producer.AbortTxn())
			fmt.Println("aborted")
		default:
			_, _, err := producer.SendMessage(&sarama.ProducerMessage{
				Topic: topic, Partition: int32(number(step) % 2), Value: sarama.StringEncoder(step),
			})
			check(err)
		}
	}
}

// Sarama leaves SCRAM's messages to the application.
type scramClient struct {
	hash scram.HashGeneratorFcn
	*scram.ClientConversation
}

func (c *scramClient) Begin(user, password, actingAs string) error {
	c.ClientConversation = must(c.hash.NewClient(user, password, actingAs)).NewConversation()
	return nil
}

func (saramaLibrary) login(topic, address string, with settings) bool {
	config := producerConfig(with)
	config.Metadata.Retry.Max = 0
	config.Net.TLS.Enable, config.Net.TLS.Config = true, tlsOf(with)
	sasl := &config.Net.SASL
	sasl.Enable, sasl.Mechanism = true, sarama.SASLMechanism(with["sasl.mechanism"])
	sasl.User, sasl.Password = with["sasl.username"], with["sasl.password"]
	sasl.SCRAMClientGeneratorFunc = func() sarama.SCRAMClient {
		if sasl.Mechanism == sarama.SASLTypeSCRAMSHA256 {
			return &scramClient{hash: scram.SHA256}
		}
		return &scramClient{hash: scram.SHA512}
	}
	producer, err := sarama.NewSyncProducer([]string{address}, config)
	if errors.Is(err, sarama.ErrSASLAuthenticationFailed) {
		return false
	}
	check(err)
	_, _, err = producer.SendMessage(&sarama.ProducerMessage{Topic: topic, Value: sarama.StringEncoder("x")})
	check(errors.Join(err, producer.Close()))
	return true
}

type saramaMember struct {
	member
	topic string
}

func (m saramaMember) Setup(session sarama.ConsumerGroupSession) error {
	m.notePartitions("gained", m.topic, session.Claims()[m.topic])
	return nil
}

func (m saramaMember) Cleanup(session sarama.ConsumerGroupSession) error {
	m.notePartitions("released", m.topic, session.Claims()[m.topic])
	return nil
}

func (m saramaMember) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for message := range claim.Messages() {
		m.noteRead(m.topic, message.Partition, message.Offset, message.Value)
		session.MarkMessage(message, "")
	}
	return nil
}

func (s saramaLibrary) consume(ctx context.Context, who member, topic string, with settings) error {
	config := sarama.NewConfig()
	config.ClientID = with["client.id"]
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	setMillis(&config.Consumer.Offsets.AutoCommit.Interval, with, "auto.commit.interval.ms")
	setMillis(&config.Consumer.Group.Session.Timeout, with, "session.timeout.ms")
	setMillis(&config.Consumer.Group.Heartbeat.Interval, with, "heartbeat.interval.ms")
	group, err := sarama.NewConsumerGroup(s.seeds(), with["group.id"], config)
	if err != nil {
		return err
	}
	for err == nil && ctx.Err() == nil {
		err = group.Consume(ctx, []string{topic}, saramaMember{who, topic})
	}
	return errors.Join(err, group.Close())
}
