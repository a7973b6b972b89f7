import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.Executors;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.rocketmq.client.consumer.DefaultMQPullConsumer;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.common.TopicConfig;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageQueue;

/** RocketMQ's side of the benchmark. Usage: Load NAME_SERVER BROKER. `bench::rocketmq` defines the commands. */
@SuppressWarnings("deprecation")
public class Load {
    private static final int TIMEOUT_MS = 60_000;
    private static final int READERS = 4;
    private static final DefaultMQProducer producer = new DefaultMQProducer("bench");
    private static final DefaultMQPullConsumer consumer = new DefaultMQPullConsumer("bench");
    /** Counts the messages of all threads and runs, so that they visit the queues in turn. */
    private static final AtomicInteger sent = new AtomicInteger();
    /** Those of the topic that was created last. */
    private static List<MessageQueue> queues = List.of();

    public static void main(String[] args) {
        try {
            producer.setNamesrvAddr(args[0]);
            producer.start();
            consumer.setNamesrvAddr(args[0]);
            consumer.start();
            var in = new BufferedReader(new InputStreamReader(System.in, UTF_8));
            for (String line; (line = in.readLine()) != null; ) {
                var words = line.split(" ");
                var numbers = Arrays.stream(words).skip(2).mapToInt(Integer::parseInt).toArray();
                switch (words[0]) {
                    case "create" -> create(args[1], words[1], numbers[0]);
                    case "send" -> System.out.println(send(words[1], numbers[0], body(numbers[1]), numbers[2]));
                    case "read" -> System.out.println(read(body(numbers[0])));
                    default -> throw new IllegalArgumentException("unknown command " + words[0]);
                }
                System.out.println(".");
            }
        } catch (Exception error) {
            error.printStackTrace();
            System.err.println(error);
        }
        // The client's threads would keep the process alive.
        System.exit(1);
    }

    private static byte[] body(int bytes) {
        return "x".repeat(bytes).getBytes(UTF_8);
    }

    private static void create(String broker, String topic, int count) throws Exception {
        var admin = producer.getDefaultMQProducerImpl().getMqClientFactory().getMQClientAPIImpl();
        // A broker listens a moment before it has registered, so both steps are tried again.
        for (long deadline = System.currentTimeMillis() + TIMEOUT_MS; ; Thread.sleep(200)) {
            try {
                admin.createTopic(broker, producer.getCreateTopicKey(), new TopicConfig(topic, count, count), TIMEOUT_MS);
                queues = producer.fetchPublishMessageQueues(topic);
                break;
            } catch (MQClientException error) {
                if (System.currentTimeMillis() > deadline) {
                    throw error;
                }
            }
        }
        if (queues.size() != count) {
            throw new IllegalStateException(topic + " has " + queues.size() + " queues");
        }
    }

    private static long send(String topic, int threads, byte[] body, int millis) throws Exception {
        long end = System.nanoTime() + millis * 1_000_000L;
        return sum(threads, () -> {
            long count = 0;
            for (; System.nanoTime() < end; count++) {
                var queue = queues.get(sent.getAndIncrement() % queues.size());
                var status = producer.send(new Message(topic, body), queue, TIMEOUT_MS).getSendStatus();
                if (status != SendStatus.SEND_OK) {
                    throw new IllegalStateException("a send ended with " + status);
                }
            }
            return count;
        });
    }

    private static long read(byte[] body) throws Exception {
        // The broker adds a message to its queue after it has acknowledged it.
        Thread.sleep(1000);
        var next = new AtomicInteger();
        return sum(READERS, () -> {
            long count = 0;
            for (int index; (index = next.getAndIncrement()) < queues.size(); ) {
                count += readQueue(queues.get(index), body);
            }
            return count;
        });
    }

    private static long readQueue(MessageQueue queue, byte[] body) throws Exception {
        for (long offset = 0; ; ) {
            var pulled = consumer.pull(queue, "*", offset, 1024, TIMEOUT_MS);
            if (pulled.getMsgFoundList() == null) {
                return offset;
            }
            for (var message : pulled.getMsgFoundList()) {
                if (message.getQueueOffset() != offset++ || !Arrays.equals(message.getBody(), body)) {
                    throw new IllegalStateException(queue + " is damaged below offset " + offset);
                }
            }
            if (offset == pulled.getMaxOffset()) {
                return offset;
            }
        }
    }

    private static long sum(int threads, Callable<Long> work) throws Exception {
        var pool = Executors.newFixedThreadPool(threads);
        long total = 0;
        for (var result : pool.invokeAll(Collections.nCopies(threads, work))) {
            total += result.get();
        }
        pool.shutdown();
        return total;
    }
}
