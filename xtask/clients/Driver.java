import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.PrintWriter;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.StringJoiner;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.KafkaException;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.errors.AuthenticationException;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** Runs commands from stdin on Kafka's Java client. `conformance::drivers` defines them. */
public class Driver {
    private static final String NULL = "NULL";

    private final BufferedReader in = new BufferedReader(new InputStreamReader(System.in, UTF_8));
    private final PrintWriter out = new PrintWriter(System.out, false, UTF_8);
    private final Map<String, Object> bootstrap;
    private final Map<String, Member> members = new HashMap<>();

    private Driver(String address) {
        bootstrap = Map.of("bootstrap.servers", address);
    }

    public static void main(String[] args) throws Exception {
        var driver = new Driver(args[0]);
        // The client logs to stdout, which belongs to the replies.
        System.setOut(System.err);
        driver.serve();
    }

    private void serve() throws Exception {
        for (String line; (line = in.readLine()) != null; ) {
            var words = List.of(line.split(" "));
            var topic = words.get(1);
            var rest = words.subList(2, words.size());
            var transactions = new Transactions(bootstrap, in, out);
            switch (words.get(0)) {
                case "write" -> write(topic, settings(rest));
                case "read" -> read(topic, Integer.parseInt(rest.get(0)));
                case "lookup" -> lookup(topic, Long.parseLong(rest.get(0)));
                case "join" -> join(topic, rest);
                case "leave" -> members.remove(topic + " " + rest.get(0)).leave();
                case "transact" -> transactions.transact(topic, rest.get(0), rest.subList(1, rest.size()));
                case "copy" -> transactions.copy(topic, rest.get(0), rest.get(1), Integer.parseInt(rest.get(2)));
                case "visible" -> transactions.visible(topic);
                case "login" -> login(topic, rest.get(0), settings(rest.subList(1, rest.size())));
                case "tool" -> tool(topic, rest);
                default -> administer(words.get(0), topic, rest);
            }
            out.println(".");
            out.flush();
        }
    }

    private void write(String topic, Map<String, String> settings) throws Exception {
        var config = new HashMap<>(bootstrap);
        config.putAll(settings);
        var sent = new ArrayList<Future<RecordMetadata>>();
        try (var producer = new KafkaProducer<>(config, new StringSerializer(), new StringSerializer())) {
            for (String line; !(line = in.readLine()).equals("."); ) {
                var fields = line.split("\t", -1);
                var time = fields[0].isEmpty() ? null : Long.valueOf(fields[0]);
                var record = new ProducerRecord<>(topic, null, time, nullable(fields[1]), nullable(fields[2]));
                for (var header : fields[3].isEmpty() ? new String[0] : fields[3].split(",")) {
                    var pair = header.split("=", 2);
                    record.headers().add(pair[0], pair[1].getBytes(UTF_8));
                }
                sent.add(producer.send(record));
            }
        }
        for (var acknowledgement : sent) {
            out.println(acknowledgement.get().offset());
        }
    }

    private void read(String topic, int count) {
        try (var consumer = consumer()) {
            var partition = List.of(new TopicPartition(topic, 0));
            consumer.assign(partition);
            consumer.seekToBeginning(partition);
            while (count > 0) {
                for (var record : consumer.poll(Duration.ofSeconds(1))) {
                    var headers = new StringJoiner(",");
                    record.headers().forEach(h -> headers.add(h.key() + "=" + new String(h.value(), UTF_8)));
                    out.println(record.offset() + "\t" + record.timestampType() + "\t" + record.timestamp()
                            + "\t" + shown(record.key()) + "\t" + shown(record.value()) + "\t" + headers);
                    count--;
                }
            }
        }
    }

    private void lookup(String topic, long time) {
        try (var consumer = consumer()) {
            var partition = new TopicPartition(topic, 0);
            var found = consumer.offsetsForTimes(Map.of(partition, time)).get(partition);
            out.println(found == null ? -1 : found.offset());
        }
    }

    private void join(String group, List<String> words) throws Exception {
        var config = new HashMap<>(bootstrap);
        config.putAll(settings(words.subList(3, words.size())));
        var member = new Member(words.get(0), words.get(1), words.get(2), config);
        members.put(group + " " + member.getName(), member);
        member.setDaemon(true);
        member.start();
    }

    private void login(String topic, String address, Map<String, String> given) throws Exception {
        var config = new HashMap<String, Object>(given);
        config.put("bootstrap.servers", address);
        Map.of("ssl.ca.location", "ssl.truststore", "ssl.key.location", "ssl.keystore").forEach((key, store) -> {
            if (given.containsKey(key)) {
                config.putAll(Map.of(store + ".type", "PEM", store + ".location", given.get(key)));
            }
        });
        if (given.containsKey("sasl.mechanism")) {
            var module = given.get("sasl.mechanism").equals("PLAIN") ? "plain.PlainLoginModule" : "scram.ScramLoginModule";
            config.put("sasl.jaas.config", "org.apache.kafka.common.security.%s required username=\"%s\" password=\"%s\";"
                    .formatted(module, given.get("sasl.username"), given.get("sasl.password")));
        }
        try (var producer = new KafkaProducer<>(config, new StringSerializer(), new StringSerializer())) {
            producer.send(new ProducerRecord<>(topic, "x")).get();
            out.println("written");
        } catch (ExecutionException | KafkaException error) {
            if (!(error.getCause() instanceof AuthenticationException)) {
                throw error;
            }
            out.println("refused");
        }
    }

    private void tool(String name, List<String> arguments) throws Exception {
        var input = new StringBuilder();
        for (String line; !(line = in.readLine()).equals("."); ) {
            input.append(line).append('\n');
        }
        out.println(new Tool().run(name, arguments, input.toString()));
    }

    private void administer(String command, String topic, List<String> rest) throws Exception {
        try (var admin = Admin.create(bootstrap)) {
            switch (command) {
                case "create" -> {
                    var wanted = new NewTopic(topic, Integer.parseInt(rest.get(0)), (short) 1);
                    admin.createTopics(List.of(wanted.configs(settings(rest.subList(1, rest.size()))))).all().get();
                }
                case "list" -> admin.listTopics().names().get().stream()
                        .filter(name -> name.startsWith(topic)).sorted().forEach(out::println);
                case "delete" -> admin.deleteTopics(List.of(topic)).all().get();
                default -> throw new IllegalArgumentException("unknown command " + command);
            }
        }
    }

    private KafkaConsumer<String, String> consumer() {
        return new KafkaConsumer<>(bootstrap, new StringDeserializer(), new StringDeserializer());
    }

    private static Map<String, String> settings(List<String> words) {
        var settings = new HashMap<String, String>();
        for (var word : words) {
            var pair = word.split("=", 2);
            settings.put(pair[0], pair[1]);
        }
        return settings;
    }

    private static String nullable(String field) {
        return field.equals(NULL) ? null : field;
    }

    private static String shown(String field) {
        return field == null ? NULL : field;
    }
}
