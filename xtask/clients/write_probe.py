"""Writes to every partition through librdkafka with its default settings, and times each write.

Usage: write_probe.py ADDRESSES TOPIC PARTITIONS. Each line on stdin is answered with the longest
wait since the last, in seconds, then each partition's count of acknowledgements, and then a dot.
"""

import select
import sys
import time
from typing import Any

import confluent_kafka

# Over a block of the file system, so that a full disk has no room for it.
VALUE = b"x" * 5000
PAUSE_SECONDS = 0.05
POLL_SECONDS = 0.005


class Probe:
    def __init__(self, addresses: str, topic: str, partitions: int) -> None:
        self.producer = confluent_kafka.Producer({"bootstrap.servers": addresses})
        self.topic = topic
        self.counts = [0] * partitions
        self.due = dict.fromkeys(range(partitions), 0.0)
        self.sent_at: dict[int, float] = {}
        self.longest_wait = 0.0

    def send_due(self) -> None:
        now = time.monotonic()
        for partition in [partition for partition, due in self.due.items() if due <= now]:
            del self.due[partition]
            self.sent_at[partition] = now
            self.producer.produce(self.topic, VALUE, partition=partition, on_delivery=self.answered)

    def answered(self, error: Any, message: Any) -> None:
        if error is not None:
            raise confluent_kafka.KafkaException(error)
        now, partition = time.monotonic(), message.partition()
        self.longest_wait = max(self.longest_wait, now - self.sent_at.pop(partition))
        self.counts[partition] += 1
        self.due[partition] = now + PAUSE_SECONDS

    def report(self) -> None:
        unanswered = [time.monotonic() - sent_at for sent_at in self.sent_at.values()]
        print(max([self.longest_wait, *unanswered]), *self.counts, ".", sep="\n", flush=True)
        self.longest_wait = 0.0


def main(probe: Probe) -> None:
    while True:
        probe.send_due()
        probe.producer.poll(POLL_SECONDS)
        if select.select([sys.stdin], [], [], 0)[0]:
            if not sys.stdin.readline():
                return
            probe.report()


if __name__ == "__main__":
    main(Probe(sys.argv[1], sys.argv[2], int(sys.argv[3])))
