import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.FileOutputStream;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.time.Duration;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import java.util.StringJoiner;
import org.apache.kafka.clients.consumer.ConsumerRebalanceListener;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.SubscriptionPattern;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;

/** A consumer in a group, on its own thread. `drivers::consumer_group` defines what it notes. */
class Member extends Thread implements ConsumerRebalanceListener {
    private final String subscription;
    private final Map<String, Object> config;
    private final FileOutputStream history;
    private volatile boolean leaving;

    Member(String name, String history, String subscription, Map<String, Object> config) throws IOException {
        super(name);
        this.subscription = subscription;
        this.config = config;
        this.history = new FileOutputStream(history, true);
    }

    @Override
    public void run() {
        try (var consumer = new KafkaConsumer<>(config, new StringDeserializer(), new StringDeserializer())) {
            if (subscription.startsWith("^")) {
                consumer.subscribe(new SubscriptionPattern(subscription), this);
            } else {
                consumer.subscribe(List.of(subscription), this);
            }
            while (!leaving) {
                for (var record : consumer.poll(Duration.ofMillis(200))) {
                    note("read " + record.topic() + "/" + record.partition() + " " + record.offset() + " "
                            + record.value());
                }
                if ("false".equals(config.get("enable.auto.commit"))) {
                    consumer.commitAsync();
                }
            }
        } catch (RuntimeException error) {
            note("failed " + error.toString().replace('\n', ' '));
        }
    }

    void leave() throws InterruptedException, IOException {
        leaving = true;
        join();
        history.close();
    }

    @Override
    public void onPartitionsAssigned(Collection<TopicPartition> partitions) {
        note("gained", partitions);
    }

    @Override
    public void onPartitionsRevoked(Collection<TopicPartition> partitions) {
        note("released", partitions);
    }

    private void note(String event, Collection<TopicPartition> partitions) {
        var line = new StringJoiner(" ").add(event);
        partitions.forEach(partition -> line.add(partition.topic() + "/" + partition.partition()));
        note(line.toString());
    }

    private void note(String event) {
        try {
            history.write((getName() + " " + event + "\n").getBytes(UTF_8));
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }
}
