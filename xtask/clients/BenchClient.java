import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.time.Duration;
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

/** The Java client's side of the client benchmark. `bench::clients` defines the commands. */
public class BenchClient {
    public static void main(String[] args) throws Exception {
        var in = new BufferedReader(new InputStreamReader(System.in, UTF_8));
        var out = System.out;
        // The client logs to stdout, which belongs to the replies.
        System.setOut(System.err);
        for (String line; (line = in.readLine()) != null; ) {
            var words = line.split(" ");
            var count = Integer.parseInt(words[2]);
            switch (words[0]) {
                case "produce" -> produce(args[0], words[1], count, words[3].getBytes(UTF_8));
                case "consume" -> out.println(consume(args[0], words[1], count, Integer.parseInt(words[3])));
                default -> throw new IllegalArgumentException("unknown command " + words[0]);
            }
            out.println(".");
        }
    }

    private static void produce(String address, String topic, int count, byte[] value) throws Exception {
        Map<String, Object> config =
                Map.of("bootstrap.servers", address, "enable.idempotence", true, "batch.size", 131072, "linger.ms", 5);
        var failure = new AtomicReference<Exception>();
        Callback onDelivery = (metadata, error) -> {
            if (error != null) {
                failure.set(error);
            }
        };
        try (var producer = new KafkaProducer<>(config, new ByteArraySerializer(), new ByteArraySerializer())) {
            for (int n = 0; n < count; n++) {
                producer.send(new ProducerRecord<>(topic, value), onDelivery);
            }
        }
        if (failure.get() != null) {
            throw failure.get();
        }
    }

    private static long consume(String address, String topic, int count, int partitions) {
        Map<String, Object> config = Map.of("bootstrap.servers", address, "check.crcs", true,
                "max.poll.records", 10_000, "receive.buffer.bytes", -1);
        long bytes = 0;
        // This deserializer does not copy.
        try (var consumer = new KafkaConsumer<>(config, new ByteBufferDeserializer(), new ByteBufferDeserializer())) {
            var assignment = IntStream.range(0, partitions).mapToObj(n -> new TopicPartition(topic, n)).toList();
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
