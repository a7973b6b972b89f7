"""Writes and reads through librdkafka until stdin ends, and prints all that happens.

Usage: chaos.py ADDRESSES TOPIC PARTITIONS. xtask's `chaos::workload` defines the lines.
"""

import select
import sys
from functools import partial
from typing import Any

import confluent_kafka

# Short, so that a client leaves a frozen node about as soon as the cluster does.
TIMERS = {
    "socket.timeout.ms": 1200,
    "socket.connection.setup.timeout.ms": 1000,
    "topic.metadata.refresh.interval.ms": 300,
    "metadata.max.age.ms": 900_000,
    "reconnect.backoff.ms": 20,
    "reconnect.backoff.max.ms": 100,
    "retry.backoff.ms": 20,
    "retry.backoff.max.ms": 100,
}
WRITING = {
    "enable.idempotence": True,
    "request.timeout.ms": 1000,
    "delivery.timeout.ms": 60_000,
    # Logs each epoch bump and its cause. A batch that is in doubt at a bump is stored twice.
    "debug": "eos",
}
READING = {
    "group.id": "chaos",
    "enable.auto.commit": False,
    "auto.offset.reset": "error",
    "check.crcs": True,
    "fetch.wait.max.ms": 100,
    "fetch.error.backoff.ms": 50,
}
ROUND_SECONDS = 0.02
MAX_UNANSWERED = 5000


class Writer:
    def __init__(self, number: int, config: dict[str, Any]) -> None:
        self.producer = confluent_kafka.Producer(config)
        self.number = number
        self.sent = 0

    def send(self, topic: str, partition: int) -> None:
        if len(self.producer) < MAX_UNANSWERED:
            value = f"{self.number}:{self.sent}"
            self.sent += 1
            print("sent", value)
            answer = partial(answered, value)
            self.producer.produce(topic, value.ljust(200), partition=partition, on_delivery=answer)


def answered(value: str, error: Any, message: Any) -> None:
    if error is not None:
        print("failed", value, error)
    else:
        offset = message.offset()
        print("acknowledged", value, message.partition(), -1 if offset is None else offset)


def read(consumer: Any) -> None:
    for message in consumer.consume(10_000, 0):
        if message.error() is not None:
            raise confluent_kafka.KafkaException(message.error())
        print("read", message.value().decode().rstrip(), message.partition(), message.offset())


def main(addresses: str, topic: str, partitions: int) -> None:
    config = TIMERS | {"bootstrap.servers": addresses}
    # One sends at once, and keeps several requests in flight. The other sends larger batches.
    styles: list[dict[str, Any]] = [{"linger.ms": 0}, {"linger.ms": 50, "compression.type": "lz4"}]
    writers = [Writer(number, config | WRITING | style) for number, style in enumerate(styles)]
    consumer = confluent_kafka.Consumer(config | READING)
    consumer.assign([confluent_kafka.TopicPartition(topic, n, 0) for n in range(partitions)])
    is_writing = True
    while True:
        inputs = [sys.stdin] if is_writing else []
        if select.select(inputs, [], [], ROUND_SECONDS)[0]:
            is_writing = False
            print("stopped")
        for writer in writers:
            for partition in range(partitions if is_writing else 0):
                writer.send(topic, partition)
            writer.producer.poll(0)
        read(consumer)
        sys.stdout.flush()


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]))
