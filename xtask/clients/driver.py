"""Runs commands from stdin on librdkafka, kafka-python or aiokafka.

Usage: driver.py LIBRARY ADDRESS. `conformance::drivers` defines the commands.
"""

import sys
from collections.abc import Iterable, Iterator
from contextlib import closing
from typing import Any

import confluent_kafka
import confluent_kafka.admin
import kafka
from confluent_kafka.cimpl import NewTopic

import transactions
from asynchronous import Aiokafka, AiokafkaMember
from members import KafkaPythonMember, LibrdkafkaMember, Member, keywords_of
from records import Record, line_of, records_from_stdin

Settings = dict[str, str]


class Librdkafka:
    def __init__(self, address: str) -> None:
        self.config: dict[str, Any] = {"bootstrap.servers": address}

    def write(self, topic: str, settings: Settings) -> Iterable[object]:
        producer = confluent_kafka.Producer(self.config | settings)
        offsets: list[int] = []

        def delivered(error: Any, message: Any) -> None:
            if error is not None:
                raise confluent_kafka.KafkaException(error)
            offset = message.offset()
            offsets.append(-1 if offset is None else offset)

        for time, key, value, headers in records_from_stdin():
            while True:
                try:
                    producer.produce(
                        topic,
                        value,
                        key,
                        on_delivery=delivered,
                        timestamp=time or 0,
                        headers=headers,
                    )
                    break
                except BufferError:
                    producer.poll(0.1)
        producer.flush()
        return offsets

    def read(self, topic: str, count: int) -> Iterator[str]:
        with closing(self.consumer()) as consumer:
            start = confluent_kafka.OFFSET_BEGINNING
            consumer.assign([confluent_kafka.TopicPartition(topic, 0, start)])
            while count > 0:
                for message in consumer.consume(min(count, 10_000), 1):
                    if message.error() is not None:
                        raise confluent_kafka.KafkaException(message.error())
                    kind, time = message.timestamp()
                    stamped = kind == confluent_kafka.TIMESTAMP_LOG_APPEND_TIME
                    record = Record(time, message.key(), message.value(), message.headers())
                    yield line_of(message.offset(), stamped, record)
                    count -= 1

    def lookup(self, topic: str, time: int) -> int:
        with closing(self.consumer()) as consumer:
            asked = confluent_kafka.TopicPartition(topic, 0, time)
            (found,) = consumer.offsets_for_times([asked])
            if found.error is not None:
                raise confluent_kafka.KafkaException(found.error)
            return found.offset

    def consumer(self) -> confluent_kafka.Consumer:
        # The binding insists on a group, even for a consumer that assigns its own partitions.
        unused_group = {"group.id": "unused", "enable.auto.commit": False}
        return confluent_kafka.Consumer(self.config | unused_group)

    def use_transactions(self, command: str, name: str, rest: list[str]) -> Iterable[object]:
        if command == "visible":
            return [it.value().decode() for it in transactions.visible(self.config, name, 2)]
        if command == "copy":
            transactions.copy(self.config, name, rest[0], rest[1], int(rest[2]))
        else:
            transactions.transact(self.config, name, rest[0], rest[1:])
        return []

    def administer(self, command: str, topic: str, rest: list[str]) -> Iterable[object]:
        admin = confluent_kafka.admin.AdminClient(self.config)
        match command:
            case "create":
                config = settings_of(rest[1:])
                wanted = NewTopic(topic, int(rest[0]), 1, config=config)
                admin.create_topics([wanted])[topic].result()
            case "list":
                return sorted(n for n in admin.list_topics().topics if n.startswith(topic))
            case "delete":
                admin.delete_topics([topic])[topic].result()
            case _:
                raise ValueError(f"unknown command {command}")
        return []


class KafkaPython:
    def __init__(self, address: str) -> None:
        self.address = address

    def write(self, topic: str, settings: Settings) -> Iterable[object]:
        config = keywords_of(settings)
        with closing(kafka.KafkaProducer(bootstrap_servers=self.address, **config)) as producer:
            sent = [
                producer.send(topic, value, key, headers, timestamp_ms=time)
                for time, key, value, headers in records_from_stdin()
            ]
            producer.flush()
            return [acknowledgement.get().offset for acknowledgement in sent]

    def read(self, topic: str, count: int) -> Iterator[str]:
        with closing(kafka.KafkaConsumer(bootstrap_servers=self.address)) as consumer:
            consumer.assign([kafka.TopicPartition(topic, 0)])
            consumer.seek_to_beginning()
            while count > 0:
                for messages in consumer.poll(1000).values():
                    for message in messages:
                        time, stamped = message.timestamp, message.timestamp_type == 1
                        record = Record(time, message.key, message.value, message.headers)
                        yield line_of(message.offset, stamped, record)
                        count -= 1

    def lookup(self, topic: str, time: int) -> int:
        with closing(kafka.KafkaConsumer(bootstrap_servers=self.address)) as consumer:
            (found,) = consumer.offsets_for_times({kafka.TopicPartition(topic, 0): time}).values()
            return -1 if found is None else int(found.offset)


def settings_of(words: list[str]) -> Settings:
    return dict(word.split("=", 1) for word in words)


def login(topic: str, address: str, settings: Settings) -> str:
    outcomes: list[str] = []

    def failed(error: Any) -> None:
        refusals = (confluent_kafka.KafkaError._AUTHENTICATION, confluent_kafka.KafkaError._SSL)
        # Under TLS 1.3 a certificate is refused after the handshake, which counts as transport.
        if error.code() in refusals or "SSL alert" in error.str():
            outcomes.append("refused")

    config: dict[str, Any] = {"bootstrap.servers": address, "error_cb": failed}
    producer = confluent_kafka.Producer(config | settings | {"message.timeout.ms": 30_000})
    producer.produce(
        topic, b"x", on_delivery=lambda error, _: outcomes.append(str(error or "written"))
    )
    while not outcomes:
        producer.poll(0.05)
    return outcomes[0]


LIBRARIES: dict[str, tuple[type[Librdkafka | KafkaPython | Aiokafka], type[Member]]] = {
    "librdkafka": (Librdkafka, LibrdkafkaMember),
    "kafka-python": (KafkaPython, KafkaPythonMember),
    "aiokafka": (Aiokafka, AiokafkaMember),
}


def main(library: str, address: str) -> None:
    new_client, new_member = LIBRARIES[library]
    client = new_client(address)
    members: dict[tuple[str, str], Member] = {}
    for line in iter(sys.stdin.readline, ""):
        command, topic, *rest = line.split()
        if command == "write":
            reply = client.write(topic, settings_of(rest))
        elif command == "read":
            reply = client.read(topic, int(rest[0]))
        elif command == "lookup":
            reply = [client.lookup(topic, int(rest[0]))]
        elif command == "login":
            log_in = client.login if isinstance(client, Aiokafka) else login
            reply = [log_in(topic, rest[0], settings_of(rest[1:]))]
        elif command == "join":
            name, history, subscription, *words = rest
            settings = settings_of(words) | {"bootstrap.servers": address}
            members[topic, name] = new_member(name, history, subscription, settings)
            members[topic, name].start()
            reply = []
        elif command == "leave":
            members.pop((topic, rest[0])).leave()
            reply = []
        elif isinstance(client, KafkaPython):
            raise ValueError(f"unknown command {command}")
        elif command in ("transact", "copy", "visible"):
            reply = client.use_transactions(command, topic, rest)
        else:
            reply = client.administer(command, topic, rest)
        sys.stdout.writelines(f"{item}\n" for item in reply)
        print(".", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
