"""Transactions on librdkafka: the driver's commands."""

import sys
from collections.abc import Iterator
from contextlib import closing
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer, TopicPartition

Config = dict[str, Any]
TIMEOUT = 60
READING = {
    "isolation.level": "read_committed",
    "enable.auto.commit": False,
    "auto.offset.reset": "earliest",
    "fetch.wait.max.ms": 20,
}


def producer_of(config: Config, transactional_id: str) -> Producer:
    producer = Producer(config | {"transactional.id": transactional_id})
    producer.init_transactions(TIMEOUT)
    return producer


def write(producer: Producer, topic: str, value: bytes) -> None:
    producer.produce(topic, value, partition=int(value) % 2)


def transact(config: Config, transactional_id: str, topic: str, steps: list[str]) -> None:
    producer, is_open = producer_of(config, transactional_id), False
    # Otherwise it learns of the topic only on a timer.
    producer.list_topics(topic, TIMEOUT)
    for step in steps:
        if not is_open:
            producer.begin_transaction()
            is_open = True
        if step == "pause":
            print(".", flush=True)
            sys.stdin.readline()
        elif step in ("commit", "abort"):
            print(end(producer, step == "commit"))
            is_open = False
        else:
            write(producer, topic, step.encode())
            producer.flush()


def end(producer: Producer, commits: bool) -> str:
    try:
        (producer.commit_transaction if commits else producer.abort_transaction)(TIMEOUT)
    except KafkaException as error:
        if error.args[0].code() != KafkaError._FENCED:
            raise
        return "fenced"
    return "committed" if commits else "aborted"


def copy(config: Config, group: str, source: str, output: str, count: int) -> None:
    producer, rounds = producer_of(config, group), 0
    with closing(Consumer(config | READING | {"group.id": group})) as consumer:
        consumer.subscribe([source])
        while count > 0:
            messages: list[Any] = consumer.consume(10, 0.1)
            if not messages:
                continue
            producer.begin_transaction()
            for message in messages:
                write(producer, output, message.value())
            member = consumer.consumer_group_metadata()
            producer.send_offsets_to_transaction(after(messages), member, TIMEOUT)
            producer.flush()
            rounds += 1
            if rounds % 3 == 0:
                producer.abort_transaction(TIMEOUT)
                rewind(consumer, messages)
            else:
                producer.commit_transaction(TIMEOUT)
                count -= len(messages)


def after(messages: list[Any]) -> list[TopicPartition]:
    ends = {(it.topic(), it.partition()): it.offset() + 1 for it in messages}
    return [TopicPartition(*partition, end) for partition, end in ends.items()]


def rewind(consumer: Consumer, messages: list[Any]) -> None:
    starts = {(it.topic(), it.partition()): it.offset() for it in reversed(messages)}
    for partition, start in starts.items():
        consumer.seek(TopicPartition(*partition, start))


def visible(config: Config, topic: str, partitions: int) -> Iterator[Any]:
    """The messages up to each partition's last stable offset."""
    to_the_end = {"group.id": "unused", "enable.partition.eof": True}
    with closing(Consumer(config | READING | to_the_end)) as consumer:
        consumer.assign([TopicPartition(topic, n, 0) for n in range(partitions)])
        unfinished: set[int | None] = set(range(partitions))
        while unfinished:
            for message in consumer.consume(10_000, 0.02):
                error = message.error()
                if error is None:
                    yield message
                elif error.code() == KafkaError._PARTITION_EOF:
                    unfinished.discard(message.partition())
                else:
                    raise KafkaException(error)
