import java.io.BufferedReader;
import java.io.PrintWriter;
import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.errors.InvalidProducerEpochException;
import org.apache.kafka.common.errors.ProducerFencedException;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** The driver's commands about transactions. */
record Transactions(Map<String, Object> bootstrap, BufferedReader in, PrintWriter out) {
    private static final Duration GLANCE = Duration.ofMillis(100);

    void transact(String id, String topic, List<String> steps) throws Exception {
        try (var producer = producer(id)) {
            var isOpen = false;
            for (var step : steps) {
                if (!isOpen) {
                    producer.beginTransaction();
                    isOpen = true;
                }
                if (step.equals("pause")) {
                    out.println(".");
                    out.flush();
                    in.readLine();
                } else if (step.equals("commit") || step.equals("abort")) {
                    out.println(end(producer, step.equals("commit")));
                    isOpen = false;
                } else {
                    producer.send(record(topic, step)).get();
                }
            }
        }
    }

    void copy(String group, String input, String output, int count) {
        try (var producer = producer(group); var consumer = consumer(group)) {
            consumer.subscribe(List.of(input));
            for (int round = 1; count > 0; ) {
                var records = consumer.poll(GLANCE);
                if (records.isEmpty()) {
                    continue;
                }
                producer.beginTransaction();
                records.forEach(it -> producer.send(record(output, it.value())));
                producer.sendOffsetsToTransaction(records.nextOffsets(), consumer.groupMetadata());
                producer.flush();
                if (round++ % 3 == 0) {
                    producer.abortTransaction();
                    records.partitions().forEach(it -> consumer.seek(it, records.records(it).get(0).offset()));
                } else {
                    producer.commitTransaction();
                    count -= records.count();
                }
            }
        }
    }

    void visible(String topic) {
        try (var consumer = consumer("unused")) {
            var partitions = List.of(new TopicPartition(topic, 0), new TopicPartition(topic, 1));
            consumer.assign(partitions);
            var ends = consumer.endOffsets(partitions);
            while (partitions.stream().anyMatch(it -> consumer.position(it) < ends.get(it))) {
                consumer.poll(GLANCE).forEach(it -> out.println(it.value()));
            }
        }
    }

    private static String end(KafkaProducer<String, String> producer, boolean commits) {
        try {
            if (commits) {
                producer.commitTransaction();
                return "committed";
            }
            producer.abortTransaction();
            return "aborted";
        } catch (ProducerFencedException | InvalidProducerEpochException fenced) {
            return "fenced";
        }
    }

    private static ProducerRecord<String, String> record(String topic, String value) {
        return new ProducerRecord<>(topic, Integer.parseInt(value) % 2, null, value);
    }

    private KafkaProducer<String, String> producer(String id) {
        var config = new HashMap<>(bootstrap);
        config.putAll(Map.of("transactional.id", id, "linger.ms", 0));
        var producer = new KafkaProducer<>(config, new StringSerializer(), new StringSerializer());
        producer.initTransactions();
        return producer;
    }

    private KafkaConsumer<String, String> consumer(String group) {
        var config = new HashMap<>(bootstrap);
        config.putAll(Map.of("group.id", group, "isolation.level", "read_committed", "enable.auto.commit", false,
                "auto.offset.reset", "earliest", "max.poll.records", 10, "fetch.max.wait.ms", 20));
        return new KafkaConsumer<>(config, new StringDeserializer(), new StringDeserializer());
    }
}
