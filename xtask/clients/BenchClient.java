import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.atomic.AtomicReference;
import java.util.stream.IntStream;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.Callback;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArraySerializer;
import org.apache.kafka.common.serialization.ByteBufferDeserializer;

/**
 * The Java client's side of the client benchmark. `bench::clients::libraries` defines the commands.
 * `tool NAME ARGUMENTS` also runs one of Kafka's tools.
 */
public class BenchClient {
    public static void main(String[] args) throws Exception {
        var in = new BufferedReader(new InputStreamReader(System.in, UTF_8));
        var out = System.out;
        // The client logs to stdout, which belongs to the replies.
        System.setOut(System.err);
        for (String line; (line = in.readLine()) != null; ) {
            var words = line.split(" ");
            switch (words[0]) {
                case "produce" -> produce(words, Integer.parseInt(words[4]), Integer.parseInt(words[6]));
                case "consume" -> out.println(consume(words, Integer.parseInt(words[4]), Integer.parseInt(words[5])));
                case "tool" -> out.println(new Tool().run(words[1], List.of(words).subList(2, words.length), ""));
                default -> throw new IllegalArgumentException("unknown command " + words[0]);
            }
            out.println(".");
        }
    }

    private static Map<String, Object> config(String[] words, Map<String, Object> own) {
        var config = new HashMap<>(own);
        config.put("bootstrap.servers", words[1]);
        if (!words[2].equals("-")) {
            config.putAll(Map.of("security.protocol", "SSL", "ssl.truststore.type", "PEM", "ssl.truststore.location", words[2]));
        }
        return config;
    }

    private static void produce(String[] words, int count, int keyBytes) throws Exception {
        var config = config(words,
                Map.of("enable.idempotence", true, "batch.size", 131072, "linger.ms", 5, "compression.type", words[7]));
        var values = Files.readAllLines(Path.of(words[5])).stream().map(it -> it.getBytes(UTF_8)).toArray(byte[][]::new);
        var keys = Arrays.stream(values).map(it -> keyBytes == 0 ? null : Arrays.copyOf(it, keyBytes)).toArray(byte[][]::new);
        var failure = new AtomicReference<Exception>();
        Callback onDelivery = (metadata, error) -> {
            if (error != null) {
                failure.set(error);
            }
        };
        try (var producer = new KafkaProducer<>(config, new ByteArraySerializer(), new ByteArraySerializer())) {
            for (int n = 0; n < count; n++) {
                producer.send(new ProducerRecord<>(words[3], keys[n % keys.length], values[n % values.length]), onDelivery);
            }
        }
        if (failure.get() != null) {
            throw failure.get();
        }
    }

    private static long consume(String[] words, int count, int partitions) {
        var config = config(words, Map.of("check.crcs", true, "max.poll.records", 10_000, "receive.buffer.bytes", -1));
        long bytes = 0;
        // This deserializer does not copy.
        try (var consumer = new KafkaConsumer<>(config, new ByteBufferDeserializer(), new ByteBufferDeserializer())) {
            var assignment = IntStream.range(0, partitions).mapToObj(n -> new TopicPartition(words[3], n)).toList();
            consumer.assign(assignment);
            consumer.seekToBeginning(assignment);
            while (count > 0) {
                for (var record : consumer.poll(Duration.ofSeconds(1))) {
                    bytes += record.value().remaining();
                    count--;
                }
            }
        }
        return bytes;
    }
}
