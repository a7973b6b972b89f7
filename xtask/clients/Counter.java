import java.time.Duration;
import java.util.HashMap;
import java.util.Map;
import java.util.stream.IntStream;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.LongDeserializer;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.StreamsConfig;
import org.apache.kafka.streams.errors.StreamsUncaughtExceptionHandler.StreamThreadExceptionResponse;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Grouped;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.kstream.Produced;
import org.apache.kafka.streams.state.Stores;

/** Counts words with Kafka Streams, and feeds and watches that. xtask's `chaos::streams` runs it. */
public class Counter {
    private static final int WORDS = 1000;

    public static void main(String[] args) throws Exception {
        var out = System.out;
        // The client logs to stdout, which belongs to the replies.
        System.setOut(System.err);
        var config = new HashMap<String, Object>(Map.of("bootstrap.servers", args[1]));
        if (args[0].equals("count")) {
            count(config, args[2]);
            return;
        }
        try (var producer = new KafkaProducer<>(config, new StringSerializer(), new StringSerializer());
                var watcher = new Watcher(config, Integer.parseInt(args[2]))) {
            var in = new java.util.Scanner(System.in);
            for (int fed = 0; in.hasNext(); out.println(".")) {
                for (int left = in.nextInt(); left > 0; left--) {
                    producer.send(new ProducerRecord<>("words", "word-" + fed++ % WORDS), Counter::dieOn);
                }
                out.println(watcher.look());
            }
        }
    }

    private static void count(Map<String, Object> config, String directory) {
        config.putAll(Map.of("application.id", "counter", "processing.guarantee", "exactly_once_v2",
                "state.dir", directory, "statestore.cache.max.bytes", 0, "replication.factor", 3,
                "session.timeout.ms", 6000, "heartbeat.interval.ms", 500));
        var topology = new StreamsBuilder();
        topology.stream("words", Consumed.with(Serdes.String(), Serdes.String()))
                .groupBy((key, word) -> word, Grouped.with(Serdes.String(), Serdes.String()))
                .count(Materialized.as(Stores.inMemoryKeyValueStore("counts")))
                .toStream()
                .to("counts", Produced.with(Serdes.String(), Serdes.Long()));
        var streams = new KafkaStreams(topology.build(), new StreamsConfig(config));
        streams.setUncaughtExceptionHandler(error -> StreamThreadExceptionResponse.REPLACE_THREAD);
        streams.start();
    }

    private static void dieOn(Object receipt, Exception error) {
        if (error != null) {
            error.printStackTrace();
            Runtime.getRuntime().halt(1);
        }
    }

    /** Reads the committed counts. With no cache, those of a word are 1, 2, 3 and so on. */
    private static class Watcher implements AutoCloseable {
        private final KafkaConsumer<String, Long> consumer;
        private final Map<String, Long> counts = new HashMap<>();

        Watcher(Map<String, Object> bootstrap, int partitions) {
            var config = new HashMap<>(bootstrap);
            config.putAll(Map.of("isolation.level", "read_committed", "auto.offset.reset", "earliest",
                    "max.poll.records", 100_000));
            consumer = new KafkaConsumer<>(config, new StringDeserializer(), new LongDeserializer());
            consumer.assign(IntStream.range(0, partitions).mapToObj(n -> new TopicPartition("counts", n)).toList());
        }

        /** The sum of the counts, and the greatest. */
        String look() {
            for (var record : consumer.poll(Duration.ofMillis(100))) {
                long last = counts.getOrDefault(record.key(), 0L);
                if (record.value() != last + 1) {
                    throw new IllegalStateException(record.key() + " went from " + last + " to " + record.value());
                }
                counts.put(record.key(), record.value());
            }
            var summary = counts.values().stream().mapToLong(count -> count).summaryStatistics();
            return summary.getSum() + " " + Math.max(summary.getMax(), 0);
        }

        @Override
        public void close() {
            consumer.close();
        }
    }
}
