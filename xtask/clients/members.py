"""Consumers in groups, each on its own thread. `drivers::consumer_group` defines what they note."""

import threading
from collections.abc import Iterable
from contextlib import closing
from typing import Any

import confluent_kafka
import kafka
import kafka.errors
from kafka.coordinator.assignors.cooperative_sticky import CooperativeStickyAssignor
from kafka.coordinator.assignors.range import RangePartitionAssignor

ASSIGNORS = {"range": RangePartitionAssignor, "cooperative-sticky": CooperativeStickyAssignor}


def keywords_of(settings: dict[str, str]) -> dict[str, Any]:
    """Kafka's settings as kafka-python's constructors take them."""
    return {
        key.replace(".", "_"): int(value) if value.isdigit() else value
        for key, value in settings.items()
    }


class Member(threading.Thread):
    def __init__(
        self, name: str, history: str, subscription: str, settings: dict[str, str]
    ) -> None:
        super().__init__(name=name, daemon=True)
        self.history = history
        self.subscription = subscription
        self.settings = settings
        self.leaving = threading.Event()

    def run(self) -> None:
        try:
            self.consume()
        except Exception as error:
            self.note("failed", repr(error))
            raise

    def consume(self) -> None:
        raise NotImplementedError

    def leave(self) -> None:
        self.leaving.set()
        self.join()

    def note(self, *words: object) -> None:
        with open(self.history, "ab", buffering=0) as history:
            history.write(" ".join(map(str, [self.name, *words])).encode() + b"\n")

    def note_partitions(self, event: str, partitions: Iterable[Any]) -> None:
        self.note(event, *(f"{each.topic}/{each.partition}" for each in partitions))


class LibrdkafkaMember(Member):
    def consume(self) -> None:
        with closing(confluent_kafka.Consumer(self.settings)) as consumer:
            consumer.subscribe(
                [self.subscription],
                on_assign=lambda _, partitions: self.note_partitions("gained", partitions),
                on_revoke=lambda _, partitions: self.note_partitions("released", partitions),
            )
            while not self.leaving.is_set():
                if (message := consumer.poll(0.2)) is None:
                    continue
                if message.error() is not None:
                    raise confluent_kafka.KafkaException(message.error())
                partition = f"{message.topic()}/{message.partition()}"
                self.note("read", partition, message.offset(), (message.value() or b"").decode())


class Listener(kafka.ConsumerRebalanceListener):  # type: ignore[misc]
    def __init__(self, member: Member) -> None:
        self.member = member

    def on_partitions_assigned(self, assigned: Iterable[Any]) -> None:
        self.member.note_partitions("gained", assigned)

    def on_partitions_revoked(self, revoked: Iterable[Any]) -> None:
        self.member.note_partitions("released", revoked)


class KafkaPythonMember(Member):
    def consume(self) -> None:
        config = keywords_of(self.settings)
        strategy = "partition_assignment_strategy"
        config[strategy] = [ASSIGNORS[config[strategy]]]
        with closing(kafka.KafkaConsumer(**config)) as consumer:
            consumer.subscribe([self.subscription], listener=Listener(self))
            while not self.leaving.is_set():
                try:
                    polled = consumer.poll(200)
                except kafka.errors.KafkaConnectionError:
                    # The other libraries wait for a broker that is down; this one tells its caller.
                    self.leaving.wait(0.2)
                    continue
                for (topic, partition), messages in polled.items():
                    for message in messages:
                        value = message.value.decode()
                        self.note("read", f"{topic}/{partition}", message.offset, value)
                # A leader that joins again because its metadata changed forgets that it is joining
                # if the poll times out first. It then sends no more heartbeats, to any broker.
                if consumer._coordinator.rejoining:
                    consumer._coordinator.request_rejoin()
