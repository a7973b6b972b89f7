"""Commits and aborts through librdkafka until stdin ends, and copies what is committed.

Usage: chaos_transactions.py ADDRESSES INPUT OUTPUT PARTITIONS. xtask's `chaos::transactions`
defines the lines.
"""

import os
import random
import select
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from functools import partial
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer, TopicPartition

from chaos import TIMERS
from transactions import READING, Config, after, visible

WRITING = {"transaction.timeout.ms": 10_000, "request.timeout.ms": 1000, "linger.ms": 0}
MEMBERSHIP = {"group.id": "copy", "session.timeout.ms": 6000, "heartbeat.interval.ms": 500}
STEP_SECONDS = 5


def persist(step: Callable[[float], object]) -> None:
    while True:
        try:
            step(STEP_SECONDS)
            return
        except KafkaException as error:
            if not error.args[0].retriable():
                raise
            print(error, file=sys.stderr)


def unless_stuck(step: Callable[[float], object], timeout: float) -> None:
    """Fails for good if `step` outlasts its own timeout several times over, which no broker causes.

    librdkafka's send_offsets_to_transaction can hang for ever once the coordinator that it had
    cached was missing from a Metadata reply (its issues 5456 and 5511). The copier starts anew.
    """
    outcome: Future[object] = Future()

    def run() -> None:
        try:
            outcome.set_result(step(timeout))
        except KafkaException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    if wait([outcome], 3 * timeout).not_done:
        raise KafkaException(KafkaError(KafkaError._TIMED_OUT, "librdkafka ignored its timeout"))
    outcome.result()


def new_producer(config: Config, transactional_id: str) -> Producer:
    producer = Producer(config | WRITING | {"transactional.id": transactional_id})
    persist(producer.init_transactions)
    return producer


def write(config: Config, topic: str, partitions: int) -> None:
    producer, first = new_producer(config, "writer"), 0
    while not select.select([sys.stdin], [], [], 0.01)[0]:
        numbers, outcome = range(first, first + random.randint(1, 9)), "aborted"
        try:
            producer.begin_transaction()
            for number in numbers:
                producer.produce(topic, f"0:{number}", partition=number % partitions)
            if random.random() < 0.2:
                producer.flush(0.1)
                persist(producer.abort_transaction)
            else:
                outcome = "unknown"
                persist(producer.commit_transaction)
                outcome = "committed"
        except KafkaException as error:
            print(error, file=sys.stderr)
            producer = new_producer(config, "writer")
        print(outcome, numbers.start, numbers.stop)
        first = numbers.stop


def copy(config: Config, source: str, output: str, is_over: threading.Event) -> None:
    while not is_over.is_set():
        producer, consumer = new_producer(config, "copy"), Consumer(config | READING | MEMBERSHIP)
        consumer.subscribe([source])
        try:
            while not is_over.is_set():
                copy_some(consumer, producer, output)
        except KafkaException as error:
            print(error, file=sys.stderr)
        consumer.close()


def copy_some(consumer: Consumer, producer: Producer, output: str) -> None:
    messages: list[Any] = [it for it in consumer.consume(500, 0.05) if it.error() is None]
    if messages:
        member = consumer.consumer_group_metadata()
        producer.begin_transaction()
        for message in messages:
            producer.produce(output, message.value(), partition=message.partition())
        send_offsets = partial(producer.send_offsets_to_transaction, after(messages), member)
        persist(partial(unless_stuck, send_offsets))
        persist(producer.commit_transaction)


def read_settled(config: Config, topic: str, partitions: int) -> list[Any]:
    """Waits for each last stable offset to reach its high watermark."""
    all_partitions = [TopicPartition(topic, n) for n in range(partitions)]
    views = [
        Consumer(config | {"group.id": "unused", "isolation.level": level})
        for level in ("read_uncommitted", "read_committed")
    ]
    while any(len({it.get_watermark_offsets(p) for it in views}) > 1 for p in all_partitions):
        time.sleep(0.1)
    return list(visible(config, topic, partitions))


def await_copy(config: Config, inputs: list[Any]) -> None:
    ends = {it.partition: it.offset for it in after(inputs)}
    onlooker = Consumer(config | READING | MEMBERSHIP)
    while any(it.offset < ends[it.partition] for it in onlooker.committed(after(inputs))):
        time.sleep(0.1)


def main(addresses: str, source: str, output: str, partitions: int) -> None:
    config, is_over = TIMERS | {"bootstrap.servers": addresses}, threading.Event()
    report = threading.excepthook

    def die(failure: Any) -> None:
        report(failure)
        os._exit(1)

    threading.excepthook = die
    copier = threading.Thread(target=copy, args=(config, source, output, is_over), daemon=True)
    copier.start()
    write(config, source, partitions)
    inputs = read_settled(config, source, partitions)
    await_copy(config, inputs)
    is_over.set()
    copier.join()
    for name, messages in ("input", inputs), ("output", read_settled(config, output, partitions)):
        for it in messages:
            print(name, it.partition(), it.offset(), it.value().decode())


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], sys.argv[3], int(sys.argv[4]))
