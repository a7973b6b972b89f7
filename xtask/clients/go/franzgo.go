// The commands, on franz-go.

package main

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"
)

type franzGo struct{ address string }

var forever = context.Background()

func (f franzGo) client(options ...kgo.Opt) *kgo.Client {
	return must(kgo.NewClient(append(options, kgo.SeedBrokers(f.address))...))
}

func (f franzGo) request(request kmsg.Request) kmsg.Response {
	client := f.client()
	defer client.Close()
	return must(client.Request(forever, request))
}

func producerOptions(with settings) (options []kgo.Opt) {
	if acks, found := map[int]kgo.Acks{0: kgo.NoAck(), 1: kgo.LeaderAck()}[acksOf(with)]; found {
		options = append(options, kgo.RequiredAcks(acks), kgo.DisableIdempotentWrite())
	}
	codecs := map[string]kgo.CompressionCodec{
		"none": kgo.NoCompression(), "gzip": kgo.GzipCompression(), "snappy": kgo.SnappyCompression(),
		"lz4": kgo.Lz4Compression(), "zstd": kgo.ZstdCompression(),
	}
	if codec, found := codecs[with["compression.type"]]; found {
		options = append(options, kgo.ProducerBatchCompression(codec))
	}
	if with["allow.auto.create.topics"] == "true" {
		options = append(options, kgo.AllowAutoTopicCreation())
	}
	return options
}

func (f franzGo) write(topic string, with settings, waves iter.Seq[[]record]) (offsets []int64) {
	client := f.client(producerOptions(with)...)
	defer client.Close()
	for records := range waves {
		var messages []*kgo.Record
		for _, each := range records {
			message := &kgo.Record{Topic: topic, Timestamp: each.time, Key: each.key, Value: each.value}
			for _, h := range each.headers {
				message.Headers = append(message.Headers, kgo.RecordHeader{Key: h.key, Value: []byte(h.value)})
			}
			messages = append(messages, message)
		}
		check(client.ProduceSync(forever, messages...).FirstErr())
		for _, message := range messages {
			offsets = append(offsets, message.Offset)
		}
	}
	return offsets
}

func (f franzGo) read(topic string, count int) {
	start := map[string]map[int32]kgo.Offset{topic: {0: kgo.NewOffset().AtStart()}}
	client := f.client(kgo.ConsumePartitions(start), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	defer client.Close()
	for count > 0 {
		fetches := client.PollRecords(forever, count)
		check(fetches.Err())
		for _, message := range fetches.Records() {
			read := record{time: message.Timestamp, key: message.Key, value: message.Value}
			for _, h := range message.Headers {
				read.headers = append(read.headers, header{h.Key, string(h.Value)})
			}
			read.print(message.Offset)
			count--
		}
	}
}

func (f franzGo) lookup(topic string, at time.Time) int64 {
	partition := kmsg.NewListOffsetsRequestTopicPartition()
	partition.Timestamp = at.UnixMilli()
	request := kmsg.NewPtrListOffsetsRequest()
	request.Topics = []kmsg.ListOffsetsRequestTopic{
		{Topic: topic, Partitions: []kmsg.ListOffsetsRequestTopicPartition{partition}},
	}
	found := f.request(request).(*kmsg.ListOffsetsResponse).Topics[0].Partitions[0]
	check(kerr.ErrorForCode(found.ErrorCode))
	return found.Offset
}

func (f franzGo) create(topic string, partitions int, with settings) {
	wanted := kmsg.CreateTopicsRequestTopic{Topic: topic, NumPartitions: int32(partitions), ReplicationFactor: 1}
	for key, value := range with {
		wanted.Configs = append(wanted.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: key, Value: &value})
	}
	request := kmsg.NewPtrCreateTopicsRequest()
	request.Topics = append(request.Topics, wanted)
	check(kerr.ErrorForCode(f.request(request).(*kmsg.CreateTopicsResponse).Topics[0].ErrorCode))
}

func (f franzGo) remove(topic string) {
	request := kmsg.NewPtrDeleteTopicsRequest()
	request.Topics = []kmsg.DeleteTopicsRequestTopic{{Topic: &topic}}
	check(kerr.ErrorForCode(f.request(request).(*kmsg.DeleteTopicsResponse).Topics[0].ErrorCode))
}

func (f franzGo) topics() (names []string) {
	for _, topic := range f.request(kmsg.NewPtrMetadataRequest()).(*kmsg.MetadataResponse).Topics {
		names = append(names, *topic.Topic)
	}
	return names
}

func (f franzGo) transact(id, topic string, steps []string) {
	client := f.client(kgo.TransactionalID(id), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	defer client.Close()
	isOpen := false
	for _, step := range steps {
		if !isOpen {
			check(client.BeginTransaction())
		}
		isOpen = step != "commit" && step != "abort"
		switch step {
		case "pause":
			pause()
		case "commit":
			check(client.EndTransaction(forever, kgo.TryCommit))
			fmt.Println("committed")
		case "abort":
			check(client.EndTransaction(forever, kgo.TryAbort))
			fmt.Println("aborted")
		default:
			message := kgo.Record{Topic: topic, Partition: int32(number(step) % 2), Value: []byte(step)}
			check(client.ProduceSync(forever, &message).FirstErr())
		}
	}
}

func (franzGo) login(topic, address string, with settings) bool {
	user, password := with["sasl.username"], with["sasl.password"]
	mechanism := map[string]sasl.Mechanism{
		"PLAIN":         plain.Auth{User: user, Pass: password}.AsMechanism(),
		"SCRAM-SHA-256": scram.Auth{User: user, Pass: password}.AsSha256Mechanism(),
		"SCRAM-SHA-512": scram.Auth{User: user, Pass: password}.AsSha512Mechanism(),
	}[with["sasl.mechanism"]]
	client := franzGo{address}.client(kgo.DialTLSConfig(tlsOf(with)), kgo.SASL(mechanism))
	defer client.Close()
	err := client.Ping(forever)
	if errors.Is(err, kerr.SaslAuthenticationFailed) {
		return false
	}
	check(err)
	check(client.ProduceSync(forever, &kgo.Record{Topic: topic, Value: []byte("x")}).FirstErr())
	return true
}

func (f franzGo) consume(ctx context.Context, who member, topic string, with settings) error {
	note := func(event string) func(context.Context, *kgo.Client, map[string][]int32) {
		return func(_ context.Context, _ *kgo.Client, partitions map[string][]int32) {
			who.notePartitions(event, topic, partitions[topic])
		}
	}
	options := []kgo.Opt{
		kgo.ClientID(with["client.id"]), kgo.ConsumerGroup(with["group.id"]), kgo.ConsumeTopics(topic),
		kgo.BlockRebalanceOnPoll(),
		kgo.OnPartitionsAssigned(note("gained")),
		kgo.OnPartitionsRevoked(note("released")), kgo.OnPartitionsLost(note("released")),
	}
	if with["partition.assignment.strategy"] == "range" {
		options = append(options, kgo.Balancers(kgo.RangeBalancer()))
	}
	for key, option := range map[string]func(time.Duration) kgo.GroupOpt{
		"session.timeout.ms": kgo.SessionTimeout, "heartbeat.interval.ms": kgo.HeartbeatInterval,
		"auto.commit.interval.ms": kgo.AutoCommitInterval,
	} {
		var given time.Duration
		if setMillis(&given, with, key); given > 0 {
			options = append(options, option(given))
		}
	}
	client := f.client(options...)
	defer client.CloseAllowingRebalance()
	for {
		fetches := client.PollFetches(ctx)
		if ctx.Err() != nil {
			return nil
		}
		for _, message := range fetches.Records() {
			who.noteRead(topic, message.Partition, message.Offset, message.Value)
		}
		if err := fetches.Err(); err != nil {
			return err
		}
		client.AllowRebalance()
	}
}
