"""The driver's commands on aiokafka. Each runs on an event loop of its own."""

import asyncio
import io
import logging
from collections.abc import Callable, Coroutine, Iterable
from typing import Any, ParamSpec, TypeVar

import aiokafka
import aiokafka.errors
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.coordinator.assignors.range import RangePartitionAssignor
from aiokafka.helpers import create_ssl_context

from members import Member, keywords_of
from records import Record, line_of, records_from_stdin

Arguments = ParamSpec("Arguments")
Reply = TypeVar("Reply")


def blocking(
    function: Callable[Arguments, Coroutine[Any, Any, Reply]],
) -> Callable[Arguments, Reply]:
    return lambda *arguments, **keywords: asyncio.run(function(*arguments, **keywords))


class Aiokafka:
    def __init__(self, address: str) -> None:
        self.config = {"bootstrap_servers": address}

    @blocking
    async def write(self, topic: str, settings: dict[str, str]) -> Iterable[object]:
        async with aiokafka.AIOKafkaProducer(**self.config, **keywords_of(settings)) as producer:
            sent = [
                await producer.send(topic, value, key, timestamp_ms=time, headers=headers)
                for time, key, value, headers in records_from_stdin()
            ]
            return [written.offset if written else -1 for written in await asyncio.gather(*sent)]

    @blocking
    async def read(self, topic: str, count: int) -> Iterable[object]:
        consumer = aiokafka.AIOKafkaConsumer(
            **self.config, auto_offset_reset="earliest", isolation_level="read_committed"
        )
        async with consumer:
            consumer.assign([aiokafka.TopicPartition(topic, 0)])
            messages = [await consumer.getone() for _ in range(count)]
        return [
            line_of(
                it.offset,
                it.timestamp_type == 1,
                Record(it.timestamp, it.key, it.value, it.headers),
            )
            for it in messages
        ]

    @blocking
    async def lookup(self, topic: str, time: int) -> int:
        async with aiokafka.AIOKafkaConsumer(**self.config) as consumer:
            partition = aiokafka.TopicPartition(topic, 0)
            found = (await consumer.offsets_for_times({partition: time}))[partition]
            return -1 if found is None else int(found.offset)

    @blocking
    async def use_transactions(self, command: str, name: str, rest: list[str]) -> Iterable[object]:
        if command != "transact":
            raise ValueError(f"unknown command {command}")
        topic, *steps = rest
        endings, is_open = [], False
        async with aiokafka.AIOKafkaProducer(**self.config, transactional_id=name) as producer:
            for step in steps:
                if not is_open:
                    await producer.begin_transaction()
                is_open = step not in ("commit", "abort")
                if is_open:
                    await producer.send_and_wait(topic, step.encode(), partition=int(step) % 2)
                elif step == "commit":
                    await producer.commit_transaction()
                    endings.append("committed")
                else:
                    await producer.abort_transaction()
                    endings.append("aborted")
        return endings

    @blocking
    async def administer(self, command: str, topic: str, rest: list[str]) -> Iterable[object]:
        admin = AIOKafkaAdminClient(**self.config)
        try:
            await admin.start()
            match command:
                case "create":
                    config = dict(word.split("=", 1) for word in rest[1:])
                    await admin.create_topics([NewTopic(topic, int(rest[0]), 1, None, config)])
                case "list":
                    return sorted(n for n in await admin.list_topics() if n.startswith(topic))
                case "delete":
                    await admin.delete_topics([topic])
                case _:
                    raise ValueError(f"unknown command {command}")
        finally:
            await admin.close()
        return []

    @blocking
    async def login(self, topic: str, address: str, settings: dict[str, str]) -> str:
        producer = aiokafka.AIOKafkaProducer(
            bootstrap_servers=address,
            security_protocol=settings["security.protocol"],
            ssl_context=create_ssl_context(cafile=settings["ssl.ca.location"]),
            sasl_mechanism=settings["sasl.mechanism"],
            sasl_plain_username=settings["sasl.username"],
            sasl_plain_password=settings["sasl.password"],
        )
        # It logs why it could not connect, and raises only that it could not.
        log, said = logging.getLogger("aiokafka"), io.StringIO()
        log.addHandler(logging.StreamHandler(said))
        try:
            await producer.start()
            await producer.send_and_wait(topic, b"x")
        except aiokafka.errors.KafkaConnectionError:
            if "SaslAuthenticationFailed" not in said.getvalue():
                raise
            return "refused"
        finally:
            await producer.stop()
        return "written"


class Listener(aiokafka.ConsumerRebalanceListener):  # type: ignore[misc]
    def __init__(self, member: Member) -> None:
        self.member = member

    def on_partitions_assigned(self, assigned: Iterable[Any]) -> None:
        self.member.note_partitions("gained", assigned)

    def on_partitions_revoked(self, revoked: Iterable[Any]) -> None:
        self.member.note_partitions("released", revoked)


class AiokafkaMember(Member):
    @blocking
    async def consume(self) -> None:
        config = keywords_of(self.settings)
        config["partition_assignment_strategy"] = [RangePartitionAssignor]
        async with aiokafka.AIOKafkaConsumer(**config) as consumer:
            consumer.subscribe([self.subscription], listener=Listener(self))
            while not self.leaving.is_set():
                for (topic, index), messages in (await consumer.getmany(timeout_ms=200)).items():
                    for message in messages:
                        self.note(
                            "read", f"{topic}/{index}", message.offset, message.value.decode()
                        )
            self.note_partitions("released", consumer.assignment())
