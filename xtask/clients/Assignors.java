import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.PrintWriter;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.StringJoiner;
import org.apache.kafka.clients.consumer.ConsumerPartitionAssignor;
import org.apache.kafka.clients.consumer.ConsumerPartitionAssignor.GroupSubscription;
import org.apache.kafka.clients.consumer.ConsumerPartitionAssignor.Subscription;
import org.apache.kafka.clients.consumer.RangeAssignor;
import org.apache.kafka.clients.consumer.RoundRobinAssignor;
import org.apache.kafka.common.Cluster;
import org.apache.kafka.common.Node;
import org.apache.kafka.common.PartitionInfo;

/** Runs Kafka's assignors on groups from stdin. `conformance::external::assignors` defines the lines. */
public class Assignors {
    private final List<PartitionInfo> partitions = new ArrayList<>();
    private final Map<String, Subscription> subscriptions = new HashMap<>();
    private final List<String> members = new ArrayList<>();

    public static void main(String[] args) throws Exception {
        var in = new BufferedReader(new InputStreamReader(System.in, UTF_8));
        var out = new PrintWriter(System.out, false, UTF_8);
        // The client logs to stdout, which belongs to the replies.
        System.setOut(System.err);
        var group = new Assignors();
        for (String line; (line = in.readLine()) != null; ) {
            var words = List.of(line.split(" "));
            switch (words.get(0)) {
                case "group" -> group = new Assignors();
                case "topic" -> group.topic(words.get(1), Integer.parseInt(words.get(2)));
                case "member" -> group.member(words);
                case "Range" -> out.println(group.assign(new RangeAssignor()));
                case "RoundRobin" -> out.println(group.assign(new RoundRobinAssignor()));
                default -> throw new IllegalArgumentException(line);
            }
        }
        out.flush();
    }

    private void topic(String name, int count) {
        for (int index = 0; index < count; index++) {
            partitions.add(new PartitionInfo(name, index, null, new Node[0], new Node[0]));
        }
    }

    private void member(List<String> words) {
        var subscription = new Subscription(words.subList(3, words.size()));
        subscription.setGroupInstanceId(Optional.of(words.get(2)).filter(id -> !id.equals("-")));
        subscriptions.put(words.get(1), subscription);
        members.add(words.get(1));
    }

    private String assign(ConsumerPartitionAssignor assignor) {
        var cluster = new Cluster("", List.of(), partitions, Set.of(), Set.of());
        var shares = assignor.assign(cluster, new GroupSubscription(subscriptions));
        var line = new StringJoiner(";");
        for (var member : members) {
            var share = shares.groupAssignment().get(member).partitions();
            line.add(String.join(" ", share.stream().map(Object::toString).sorted().toList()));
        }
        return line.toString();
    }
}
