//! Every setting that Ottla checks. Ranges are Kafka 4.4's, or narrower where Kafka checks too
//! little. The broker keys of Kafka that are merely recognised are in [`foreign`](super::foreign).

use super::key::Key;
use super::key::Kind::{
    Bool, Int, IntOrMinusOne, List, OneOf, Ratio, Replicas, Secret, SomeOf, Text,
};
use super::tuning::TUNING;

/// Declares a list of keys, and a constant for each one that the code reads by name.
macro_rules! keys {
    ($(#[$doc:meta])* $list:ident: $($constant:tt = $key:expr;)*) => {
        $(#[$doc])*
        pub(super) static $list: &[Key] = &[$($key),*];
        $(keys!(@name $constant $key);)*
    };
    (@name _ $key:expr) => {};
    (@name $constant:ident $key:expr) => { pub(super) const $constant: &Key = &$key; };
}
pub(super) use keys;

const SHORT: i64 = i16::MAX as i64;
pub(super) const INT: i64 = i32::MAX as i64;
pub(super) const LONG: i64 = i64::MAX;
const MEMORY: i64 = isize::MAX as i64;
pub(super) const NEVER: &str = "9223372036854775807";

const STORES: &[&str] = &["PEM", "JKS", "PKCS12"];
const NO_JAVA: &str = "Ottla cannot load Java classes";
const NO_REMOTE: &str = "Ottla has no remote storage";

keys! {
    /// The settings of a node.
    BROKER:

    NODE_ID = Key::new("node.id", Int(0, INT), "The number of this node")
        .synonym("broker.id").default("1");
    RACK = Key::new("broker.rack", Text, "The rack that clients are told this node is in");
    LOG_DIRS = Key::new("log.dirs", List, "The directories that hold the data")
        .synonym("log.dir").default("./data");
    DISK_RESERVE = Key::new("log.disk.reserve.bytes", Int(0, LONG),
        "Produce requests are refused while a directory has less than this free. Ottla's own")
        .default("67108864");
    CHECKPOINT_INTERVAL = Key::new("log.flush.offset.checkpoint.interval.ms", Int(1, INT),
        "How often the point that recovery starts from is recorded").default("60000");

    LISTENERS = Key::new("listeners", List, "Where to listen, each as `NAME://HOST:PORT`")
        .default("PLAINTEXT://127.0.0.1:9092");
    ADVERTISED_LISTENERS = Key::new("advertised.listeners", List,
        "The address that clients are given for each listener. By default the bound one");
    PROTOCOL_MAP = Key::new("listener.security.protocol.map", List,
        "The protocol of each listener, as `NAME:PROTOCOL`, unless it is named after one: `PLAINTEXT`, \
        `SSL`, `SASL_PLAINTEXT` or `SASL_SSL`");
    CONTROLLER_LISTENERS = Key::new("controller.listener.names", List,
        "The first of these listeners is for the other nodes. None is opened without voters");
    VOTERS = Key::new("controller.quorum.voters", List,
        "The nodes that hold the cluster's metadata, each as `ID@HOST:PORT`. With none, the node is alone");
    BOOTSTRAP_SERVERS = Key::new("controller.quorum.bootstrap.servers", List,
        "Without voters, at most this node's own controller listener. With them, it is not used");
    BROKER_HEARTBEAT = Key::new("broker.heartbeat.interval.ms", Int(10, INT),
        "How often a node tells the controller that it is alive").default("500");
    BROKER_SESSION = Key::new("broker.session.timeout.ms", Int(20, INT),
        "A node that is silent for this long loses its leaderships").default("3000");
    CONTROLLER_TIMEOUT = Key::new("controller.quorum.fetch.timeout.ms", Int(500, INT),
        "The voters replace a controller that is silent for this long").default("1000");
    LEADER_REBALANCE = Key::new("auto.leader.rebalance.enable", Bool,
        "Whether leadership returns to the first replica once that is in sync").default("true");
    LEADER_REBALANCE_CHECK = Key::new("leader.imbalance.check.interval.seconds", Int(1, INT),
        "How often such partitions are looked for").default("30");
    REPLICA_LAG = Key::new("replica.lag.time.max.ms", Int(1, LONG),
        "A follower that has not caught up for this long is no longer in sync").default("30000");
    REPLICA_FETCH_WAIT = Key::new("replica.fetch.wait.max.ms", Int(1, INT),
        "How long a leader holds a follower's fetch when it has nothing new").default("500");
    REPLICA_FETCH_MAX = Key::new("replica.fetch.max.bytes", Int(1, INT),
        "The most that a follower fetches of one partition at once, but for a larger batch")
        .default("1048576");
    REPLICA_RESPONSE_MAX = Key::new("replica.fetch.response.max.bytes", Int(1, INT),
        "The most that a follower fetches of all partitions at once, but for a larger batch")
        .default("10485760");
    REPLICA_BACKOFF = Key::new("replica.fetch.backoff.ms", Int(1, INT),
        "How long a follower waits after a failed fetch").default("100");
    REPLICA_TIMEOUT = Key::new("replica.socket.timeout.ms", Int(1, INT),
        "A follower connects anew when its leader is this late with an answer").default("30000");

    MEMORY_LIMIT = Key::new("memory.limit.bytes", Int(1, LONG),
        "Lowers [other defaults](limits.md#memory) to fit. `ottla serve` takes it from its cgroup. \
        Ottla's own");
    NETWORK_THREADS = Key::new("num.network.threads", Int(1, 1024),
        "Threads that serve connections. By default one for each core, up to 8");
    IO_THREADS = Key::new("num.io.threads", Int(1, 1024),
        "Threads for work that can block or take long").default("8");
    QUEUED_REQUESTS = Key::new("queued.max.requests", Int(1, 1_000_000),
        "Jobs that may wait for those threads").default("500");
    MEMORY_BUDGET = Key::new("queued.max.request.bytes", IntOrMinusOne(1, MEMORY),
        "Memory for requests and replies, over all connections. -1 is 128 MiB").default("-1");
    MAX_REQUEST = Key::new("socket.request.max.bytes", Int(1, INT),
        "A larger request closes its connection").default("104857600");
    SEND_BUFFER = Key::new("socket.send.buffer.bytes", IntOrMinusOne(1, INT),
        "`SO_SNDBUF`. -1 lets the system tune it").default("-1");
    RECEIVE_BUFFER = Key::new("socket.receive.buffer.bytes", IntOrMinusOne(1, INT),
        "`SO_RCVBUF`. -1 lets the system tune it").default("-1");
    MAX_CONNECTIONS = Key::new("max.connections", Int(1, INT),
        "Connections open at once. By default derived from the limit on open files");
    MAX_PER_ADDRESS = Key::new("max.connections.per.ip", Int(0, INT),
        "Connections open at once from one address").default("2147483647");
    ADDRESS_OVERRIDES = Key::new("max.connections.per.ip.overrides", List,
        "Other limits for some addresses, each as `HOST:COUNT`");
    CONNECTION_RATE = Key::new("max.connection.creation.rate", Int(1, INT),
        "Connections accepted in a second").default("2147483647");
    MAX_IDLE = Key::new("connections.max.idle.ms", IntOrMinusOne(1, LONG),
        "A connection that is idle for this long is closed. -1 is never").default("600000");
    FETCH_MAX = Key::new("fetch.max.bytes", Int(1024, INT),
        "The most records in one fetch reply, though its first batch is always whole")
        .default("57671680");
    FETCH_SESSIONS = Key::new("max.incremental.fetch.session.cache.slots", Int(0, INT),
        "Fetch sessions that the node keeps").default("1000");
    DESCRIBED_PARTITIONS = Key::new("max.request.partition.size.limit", Int(1, INT),
        "The most partitions in one reply to DescribeTopicPartitions").default("2000");

    HTTP = Key::new("http.listener", Text,
        "`HOST:PORT` for `/livez`, `/readyz` and `/metrics`. Off by default. Ottla's own");
    PARTITION_METRICS = Key::new("metrics.per.partition.enable", Bool,
        "Whether `/metrics` has series for each partition. Ottla's own").default("true");

    AUTO_CREATE = Key::new("auto.create.topics.enable", Bool,
        "Whether a client may create a topic by asking for its metadata").default("true");
    DELETE_TOPICS = Key::new("delete.topic.enable", Bool, "Whether topics may be deleted")
        .default("true");
    PARTITIONS = Key::new("num.partitions", Int(1, INT),
        "Partitions of a topic that is created without a number").default("1");
    MAX_PARTITIONS = Key::new("max.partitions.per.node", Int(1, 400_000),
        "No topic is created that would take the node past this. Ottla's own").default("100000");
    JOURNAL_BYTES = Key::new("log.journal.bytes", Int(0, LONG),
        "The most that a directory's journal takes, and that is replayed after a crash. With 0, each \
        partition is synced by itself. Ottla's own").default("268435456");
    MAX_PRODUCERS = Key::new("max.producers.per.node", Int(1, INT),
        "Near this, idle idempotent producers are forgotten early, and at it new ones wait. \
        Ottla's own").default("1000000");
    PRODUCER_EXPIRATION = Key::new("producer.id.expiration.ms", Int(1, INT),
        "How long a partition remembers an idle idempotent producer").default("86400000");
    PRODUCER_EXPIRATION_CHECK = Key::new("producer.id.expiration.check.interval.ms", Int(1, INT),
        "How often idle producers are looked for").default("600000");

    RETENTION_MINUTES = Key::new("log.retention.minutes", IntOrMinusOne(1, INT),
        "Stands for `log.retention.ms`, unless that is set");
    RETENTION_HOURS = Key::new("log.retention.hours", IntOrMinusOne(1, INT),
        "Stands for `log.retention.minutes`, unless that is set").default("168");
    ROLL_HOURS = Key::new("log.roll.hours", Int(1, INT),
        "Stands for `log.roll.ms`, unless that is set").default("168");
    ROLL_JITTER_HOURS = Key::new("log.roll.jitter.hours", Int(0, INT),
        "Stands for `log.roll.jitter.ms`, unless that is set").default("0");
    RETENTION_CHECK = Key::new("log.retention.check.interval.ms", Int(1, LONG),
        "How often old segments are looked for").default("300000");
    CLEANER = Key::new("log.cleaner.enable", Bool, "Whether topics are compacted").default("true");
    CLEANER_BACKOFF = Key::new("log.cleaner.backoff.ms", Int(0, LONG),
        "How long the cleaner rests when no partition is due").default("15000");
    CLEANER_BUFFER = Key::new("log.cleaner.dedupe.buffer.size", Int(1024, MEMORY),
        "The most memory for the keys of one round of compaction. More keys take more rounds")
        .default("33554432");

    REBALANCE_DELAY = Key::new("group.initial.rebalance.delay.ms", Int(0, INT),
        "How long an empty classic group waits for more members once the first has come")
        .default("100");
    MIN_SESSION = Key::new("group.min.session.timeout.ms", Int(0, INT),
        "The shortest session that a member of a classic group may ask for").default("6000");
    MAX_SESSION = Key::new("group.max.session.timeout.ms", Int(0, INT),
        "The longest session that a member of a classic group may ask for").default("1800000");
    MAX_CLASSIC_MEMBERS = Key::new("group.max.size", Int(1, INT),
        "The most members in a classic group").default("10000");
    CONSUMER_SESSION = Key::new("group.consumer.session.timeout.ms", Int(1, INT),
        "How long a member of a consumer group may stay silent").default("45000");
    MIN_CONSUMER_SESSION = Key::new("group.consumer.min.session.timeout.ms", Int(1, INT),
        "The least that `group.consumer.session.timeout.ms` may be").default("45000");
    MAX_CONSUMER_SESSION = Key::new("group.consumer.max.session.timeout.ms", Int(1, INT),
        "The most that `group.consumer.session.timeout.ms` may be").default("60000");
    CONSUMER_HEARTBEAT = Key::new("group.consumer.heartbeat.interval.ms", Int(1, INT),
        "How often a member of a consumer group is told to send a heartbeat").default("5000");
    MIN_CONSUMER_HEARTBEAT = Key::new("group.consumer.min.heartbeat.interval.ms", Int(1, INT),
        "The least that `group.consumer.heartbeat.interval.ms` may be").default("5000");
    MAX_CONSUMER_HEARTBEAT = Key::new("group.consumer.max.heartbeat.interval.ms", Int(1, INT),
        "The most that `group.consumer.heartbeat.interval.ms` may be").default("15000");
    MAX_CONSUMER_MEMBERS = Key::new("group.consumer.max.size", Int(1, INT),
        "The most members in a consumer group").default("10000");
    GROUP_THREADS = Key::new("group.coordinator.threads", Int(1, 1024),
        "Threads that coordinate groups. By default half of `num.network.threads`");
    MAX_GROUPS = Key::new("max.groups.per.node", Int(1, INT),
        "No group is created that would take the node past this. Ottla's own").default("100000");
    MAX_GROUP_BYTES = Key::new("max.group.bytes.per.node", Int(1, LONG),
        "Once all groups and their offsets take this much memory, none may grow. Ottla's own")
        .default("1073741824");
    OFFSET_METADATA = Key::new("offset.metadata.max.bytes", Int(0, SHORT),
        "The longest note that may be committed with an offset").default("4096");
    OFFSETS_RETENTION = Key::new("offsets.retention.minutes", Int(1, INT),
        "How long a committed offset that no member uses is kept").default("10080");
    OFFSETS_RETENTION_CHECK = Key::new("offsets.retention.check.interval.ms", Int(1, LONG),
        "How often such offsets are looked for").default("600000");
    OFFSETS_COMMIT_TIMEOUT = Key::new("offsets.commit.timeout.ms", Int(1, INT),
        "How long a change to a group may take to become durable").default("5000");
    OFFSETS_PARTITIONS = Key::new("offsets.topic.num.partitions", Int(1, 10_000),
        "Partitions that `__consumer_offsets` is created with").default("50");
    OFFSETS_SEGMENT_BYTES = Key::new("offsets.topic.segment.bytes", Int(1 << 20, INT),
        "The `segment.bytes` that `__consumer_offsets` is created with").default("104857600");

    TRANSACTION_THREADS = Key::new("transaction.coordinator.threads", Int(1, 1024),
        "Threads that coordinate transactions. By default half of `num.network.threads`. \
        Ottla's own");
    MAX_TRANSACTION_TIMEOUT = Key::new("transaction.max.timeout.ms", Int(1, INT),
        "The longest that a producer may ask to keep a transaction open").default("900000");
    TRANSACTIONAL_ID_EXPIRATION = Key::new("transactional.id.expiration.ms", Int(1, INT),
        "How long an unused transactional id is remembered").default("604800000");
    MAX_TRANSACTIONAL_IDS = Key::new("max.transactional.ids.per.node", Int(1, INT),
        "Near this, finished transactional ids are evicted, and at it new ones wait. Ottla's own")
        .default("100000");
    TRANSACTIONS_PARTITIONS = Key::new("transaction.state.log.num.partitions", Int(1, 10_000),
        "Partitions that `__transaction_state` is created with").default("50");
    TRANSACTIONS_SEGMENT_BYTES = Key::new("transaction.state.log.segment.bytes", Int(1 << 20, INT),
        "The `segment.bytes` that `__transaction_state` is created with").default("104857600");

    REPLICATION_FACTOR = Key::new("default.replication.factor", Int(1, SHORT),
        "Replicas of a topic that is created without a number. In a cluster, one for each voter up to 3")
        .default("1");
    OFFSETS_REPLICATION_FACTOR = Key::new("offsets.topic.replication.factor", Int(1, SHORT),
        "Replicas of committed offsets. In a cluster, one for each voter up to 3").default("1");
    TRANSACTIONS_REPLICATION_FACTOR = Key::new("transaction.state.log.replication.factor",
        Int(1, SHORT), "Replicas of transactions' state. In a cluster, one for each voter up to 3")
        .default("1");
    TRANSACTIONS_MIN_IN_SYNC = Key::new("transaction.state.log.min.isr", Int(1, INT),
        "The `min.insync.replicas` that `__transaction_state` is created with. In a cluster, 2")
        .default("1");

    ROLES = Key::new("process.roles", SomeOf(&["broker", "controller"]),
        "`broker` on a node that is not among the voters")
        .only(&["broker,controller", "broker"], "Every node of Ottla's is a broker");
    _ = Key::new("controller.quorum.auto.join.enable", Bool, "Whether to become a voter unasked")
        .only(&["false"], "The voters are those that controller.quorum.voters lists");
    _ = Key::new("log.flush.scheduler.interval.ms", Int(0, LONG),
        "Ottla syncs by acknowledgement, so it looks for no overdue partitions")
        .default(NEVER).no_effect();
    _ = Key::new("transaction.partition.verification.enable", Bool,
        "Whether a transaction's first batch is checked with its coordinator")
        .only(&["true"], "Without the check, a late batch could stall readers for ever");
    _ = Key::new("transaction.two.phase.commit.enable", Bool, "Outside coordinators")
        .only(&["false"], "Ottla does not serve KIP-939");
    _ = Key::new("remote.log.storage.system.enable", Bool, "Tiered storage")
        .only(&["false"], NO_REMOTE);
    _ = Key::new("create.topic.policy.class.name", Text, "A check on new topics")
        .only(&[""], NO_JAVA);
    _ = Key::new("alter.config.policy.class.name", Text, "A check on changes of settings")
        .only(&[""], NO_JAVA);
    _ = Key::new("config.providers", List, "Sources of `${...}` values")
        .only(&[""], "Ottla cannot load Java classes, so each such value must be written out or given in a variable");
}

keys! {
    /// The settings of a node that protect a listener, and that each listener can have for itself.
    LISTENER:

    KEYSTORE = Key::new("ssl.keystore.location", Text,
        "A PEM file with the private key, its certificate and that one's issuers");
    KEY = Key::new("ssl.keystore.key", Secret, "The private key itself, in place of that file");
    CHAIN = Key::new("ssl.keystore.certificate.chain", Secret, "The certificates that go with it");
    KEY_PASSWORD = Key::new("ssl.key.password", Secret, "For a key that is encrypted");
    TRUSTSTORE = Key::new("ssl.truststore.location", Text,
        "A PEM file with the authorities that vouch for clients and for the other nodes");
    TRUSTED = Key::new("ssl.truststore.certificates", Secret, "Those themselves, in place of that file");
    _ = Key::new("ssl.keystore.type", OneOf(STORES), "A store must be PEM, whatever this says");
    _ = Key::new("ssl.truststore.type", OneOf(STORES), "Likewise");
    CLIENT_AUTH = Key::new("ssl.client.auth", OneOf(&["none", "requested", "required"]),
        "Whether clients show a certificate. As in Kafka, `SASL_SSL` heeds only a listener's own")
        .default("none");
    TLS_VERSIONS = Key::new("ssl.enabled.protocols", SomeOf(&["TLSv1", "TLSv1.1", "TLSv1.2", "TLSv1.3"]),
        "The versions of TLS. Those before 1.2 are never spoken").default("TLSv1.2,TLSv1.3");
    CIPHERS = Key::new("ssl.cipher.suites", List,
        "If set, only these are used, as far as they are AES-GCM or ChaCha20 with forward secrecy");
    NAME_CHECK = Key::new("ssl.endpoint.identification.algorithm", OneOf(&["https", "HTTPS", ""]),
        "Empty lets another node's certificate be for any host name").default("https");
    NAME_RULES = Key::new("ssl.principal.mapping.rules", Text,
        "How the subject of a certificate becomes a user's name").default("DEFAULT");
    MECHANISMS = Key::new("sasl.enabled.mechanisms", List,
        "Any of `PLAIN`, `SCRAM-SHA-256` and `SCRAM-SHA-512`").default("SCRAM-SHA-256,SCRAM-SHA-512");
    JAAS = Key::new("sasl.jaas.config", Secret,
        "The accounts of PLAIN, as `user_NAME`, and this node's own `username` and `password`");
    SESSION_LIFETIME = Key::new("connections.max.reauth.ms", Int(0, LONG),
        "How soon a client must log in again. 0 is never").default("0");
    PASSWORD_CHECK = Key::new("sasl.server.callback.handler.class", Text, "A check of passwords")
        .only(&[""], "Ottla cannot load Java classes, and checks passwords against the JAAS line or the cluster's users");
    _ = Key::new("ssl.engine.factory.class", Text, "An implementation of TLS").only(&[""], NO_JAVA);
    _ = Key::new("principal.builder.class", Text, "Who a client is taken to be").only(
        &["", "org.apache.kafka.common.security.authenticator.DefaultKafkaPrincipalBuilder"],
        "Ottla cannot load Java classes, and names a client by its login or by ssl.principal.mapping.rules");
}

keys! {
    /// The settings of a node that say who gets in and what they may do, on all its listeners.
    ACCESS:

    LOGIN_TIMEOUT = Key::new("connections.max.login.ms", Int(1, INT),
        "A connection that has not got through TLS and SASL by then is closed. Ottla's own")
        .default("10000");
    LOGIN_FRAME = Key::new("sasl.server.max.receive.size", Int(1024, INT),
        "The largest request before a login").default("16384");
    FAILURE_DELAY = Key::new("connection.failed.authentication.delay.ms", Int(0, 60_000),
        "How long the refusal of a login is held back").default("100");
    FIRST_USER = Key::new("first.user.name", Text,
        "Created at start-up if the cluster has no user. Ottla's own");
    FIRST_PASSWORD = Key::new("first.user.password.file", Text,
        "The file that holds that user's password. Ottla's own");
    RESET_FIRST_USER = Key::new("first.user.reset", Bool,
        "Gives that user this password at each start, [to get back in](security.md#getting-back-in). Ottla's own")
        .default("false");
    PEER_MECHANISM = Key::new("sasl.mechanism.controller.protocol", Text,
        "Whose JAAS line has the accounts of the nodes. By default the first enabled mechanism's");
    REPLICA_LISTENER = Key::new("inter.broker.listener.name", Text,
        "Replicas use the controller listener, which must be protected at least as well as this one");
    REPLICA_PROTOCOL = Key::new("security.inter.broker.protocol",
        OneOf(&["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"]), "Or at least as well as by this protocol")
        .default("PLAINTEXT");
    SUPER_USERS = Key::new("super.users", Text, "Those who may do everything, as `User:ann;User:bob`");
    ALLOW_BY_DEFAULT = Key::new("allow.everyone.if.no.acl.found", Bool,
        "Whether a resource that no rule applies to is open to all").default("false");
    QUOTA_WINDOWS = Key::new("quota.window.num", Int(1, 1000),
        "A quota may be used ahead for one less than this many windows").default("11");
    QUOTA_WINDOW = Key::new("quota.window.size.seconds", Int(1, 3600), "The length of each")
        .default("1");
    AUTHORIZER = Key::new("authorizer.class.name", Text, "Whether access rules are enforced")
        .only(&["", "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "kafka.security.authorizer.AclAuthorizer", "kafka.security.auth.SimpleAclAuthorizer"],
            "Ottla enforces Kafka's ACLs, and cannot load another authorizer");
    _ = Key::new("client.quota.callback.class", Text, "A source of quotas").only(&[""], NO_JAVA);
}

keys! {
    /// The settings of a topic: all that Kafka describes, and `ack.fsync`.
    TOPIC:

    ACK_FSYNC = Key::new("ack.fsync", OneOf(&["auto", "always", "never"]),
        "Whether `acks=all` waits for the disk. Ottla's own")
        .synonym("log.ack.fsync").default("always");
    MIN_INSYNC_REPLICAS = Key::new("min.insync.replicas", Int(1, INT),
        "Replicas that `acks=all` needs, or all of them if the topic has fewer. 2 in a cluster")
        .synonym("min.insync.replicas").default("1");
    UNCLEAN_ELECTION = Key::new("unclean.leader.election.enable", Bool,
        "Whether a replica that may lack acknowledged records leads when no other can")
        .synonym("unclean.leader.election.enable").default("false");
    COMPRESSION = Key::new("compression.type",
        OneOf(&["producer", "uncompressed", "gzip", "snappy", "lz4", "zstd"]),
        "The codec that batches are stored in. `producer` keeps the one that they came in")
        .synonym("compression.type").default("producer");
    MAX_MESSAGE = Key::new("max.message.bytes", Int(0, INT),
        "The largest batch, both as sent and as stored")
        .synonym("message.max.bytes").default("1048588");
    MAX_DECOMPRESSED = Key::new("max.decompressed.message.bytes", Int(1, INT - 8),
        "The most that a compressed batch may expand to. Kafka applies it to each record instead")
        .synonym("max.decompressed.message.bytes").default("67108864");
    TIMESTAMP_TYPE = Key::new("message.timestamp.type", OneOf(&["CreateTime", "LogAppendTime"]),
        "Whether the producer or the broker dates a record")
        .synonym("log.message.timestamp.type").default("CreateTime");
    TIMESTAMP_BEFORE = Key::new("message.timestamp.before.max.ms", Int(0, LONG),
        "How far in the past a producer may date a record")
        .synonym("log.message.timestamp.before.max.ms").default(NEVER);
    TIMESTAMP_AFTER = Key::new("message.timestamp.after.max.ms", Int(0, LONG),
        "How far in the future a producer may date a record")
        .synonym("log.message.timestamp.after.max.ms").default("3600000");
    SEGMENT_BYTES = Key::new("segment.bytes", Int(1 << 20, INT), "The largest segment file")
        .synonym("log.segment.bytes").default("1073741824");
    SEGMENT_INDEX_BYTES = Key::new("segment.index.bytes", Int(4, INT),
        "A segment ends when its index reaches this size")
        .synonym("log.index.size.max.bytes").default("10485760");
    INDEX_INTERVAL = Key::new("index.interval.bytes", Int(0, INT),
        "Bytes of batches between entries of the index")
        .synonym("log.index.interval.bytes").default("4096");
    SEGMENT_MS = Key::new("segment.ms", Int(1, LONG),
        "A write ends the segment whose first batch came this long before")
        .synonym("log.roll.ms").default("604800000");
    SEGMENT_JITTER = Key::new("segment.jitter.ms", Int(0, LONG),
        "Each segment takes up to this much off `segment.ms`")
        .synonym("log.roll.jitter.ms").default("0");

    CLEANUP_POLICY = Key::new("cleanup.policy", SomeOf(&["compact", "delete"]),
        "Whether old records are deleted, give way to newer ones with their key, both or neither")
        .synonym("log.cleanup.policy").default("delete");
    RETENTION_MS = Key::new("retention.ms", Int(-1, LONG),
        "A segment is deleted once its newest record is this old. -1 is never")
        .synonym("log.retention.ms").default("604800000");
    RETENTION_BYTES = Key::new("retention.bytes", Int(i64::MIN, LONG),
        "A partition's oldest segment is deleted if this much remains. Negative is never")
        .synonym("log.retention.bytes").default("-1");
    TOMBSTONE_RETENTION = Key::new("delete.retention.ms", Int(0, LONG),
        "How long a tombstone outlives its first compaction")
        .synonym("log.cleaner.delete.retention.ms").default("86400000");
    DIRTY_RATIO = Key::new("min.cleanable.dirty.ratio", Ratio,
        "A partition is compacted when more than this share of it never was")
        .synonym("log.cleaner.min.cleanable.ratio").default("0.5");
    MIN_COMPACTION_LAG = Key::new("min.compaction.lag.ms", Int(0, LONG),
        "A record is not compacted before it is this old")
        .synonym("log.cleaner.min.compaction.lag.ms").default("0");
    MAX_COMPACTION_LAG = Key::new("max.compaction.lag.ms", Int(1, LONG),
        "A partition is compacted, whatever its ratio, when a record has waited this long")
        .synonym("log.cleaner.max.compaction.lag.ms").default(NEVER);

    FLUSH_MESSAGES = Key::new("flush.messages", Int(1, LONG),
        "Any other value than the default means `ack.fsync=always`")
        .synonym("log.flush.interval.messages").default(NEVER);
    FLUSH_MS = Key::new("flush.ms", Int(0, LONG), "Likewise")
        .synonym("log.flush.interval.ms").default(NEVER);
    _ = Key::new("remote.storage.enable", Bool, "Tiered storage").only(&["false"], NO_REMOTE);
    _ = Key::new("errors.deadletterqueue.group.enable", Bool, "Ottla has no share groups")
        .default("false").no_effect();

    _ = Key::new("compression.gzip.level", IntOrMinusOne(1, 9), "Ottla compresses at level 6")
        .synonym("compression.gzip.level").default("-1").no_effect();
    _ = Key::new("compression.lz4.level", Int(1, 17), "Ottla uses LZ4's fast mode")
        .synonym("compression.lz4.level").default("9").no_effect();
    _ = Key::new("compression.zstd.level", Int(-131_072, 22), "Ottla compresses at level 3")
        .synonym("compression.zstd.level").default("3").no_effect();
    _ = Key::new("preallocate", Bool, "A segment file grows as it is written")
        .synonym("log.preallocate").default("false").no_effect();
    _ = Key::new("file.delete.delay.ms", Int(0, LONG), "A reader keeps its file open instead")
        .synonym("log.segment.delete.delay.ms").default("60000").no_effect();
    _ = Key::new("leader.replication.throttled.replicas", Replicas, "Tunes replication")
        .default("").no_effect();
    _ = Key::new("follower.replication.throttled.replicas", Replicas, "Tunes replication")
        .default("").no_effect();
    _ = Key::new("local.retention.ms", Int(-2, LONG), "Tunes tiered storage")
        .synonym("log.local.retention.ms").default("-2").no_effect();
    _ = Key::new("local.retention.bytes", Int(-2, LONG), "Tunes tiered storage")
        .synonym("log.local.retention.bytes").default("-2").no_effect();
    _ = Key::new("remote.copy.lag.ms", Int(-1, LONG), "Tunes tiered storage")
        .synonym("log.remote.copy.lag.ms").default("0").no_effect();
    _ = Key::new("remote.copy.lag.bytes", Int(-1, LONG), "Tunes tiered storage")
        .synonym("log.remote.copy.lag.bytes").default("-1").no_effect();
    _ = Key::new("remote.log.copy.disable", Bool, "Tunes tiered storage")
        .default("false").no_effect();
    _ = Key::new("remote.log.delete.on.disable", Bool, "Tunes tiered storage")
        .default("false").no_effect();
}

/// Broker keys that give the default of a topic key in a coarser unit, and that unit in
/// milliseconds. The finer comes first, and wins.
pub(super) const COARSER: &[(&Key, &Key, i64)] = &[
    (RETENTION_MINUTES, RETENTION_MS, 60_000),
    (RETENTION_HOURS, RETENTION_MS, 3_600_000),
    (ROLL_HOURS, SEGMENT_MS, 3_600_000),
    (ROLL_JITTER_HOURS, SEGMENT_JITTER, 3_600_000),
];

/// Kafka's keys that ask for syncs at intervals.
pub(super) const FLUSH_INTERVALS: [&Key; 2] = [FLUSH_MESSAGES, FLUSH_MS];

/// The keys that only a restart changes.
pub(super) fn node_keys() -> impl Iterator<Item = &'static Key> {
    BROKER.iter().chain(LISTENER).chain(ACCESS)
}

/// Each name that the table gives a meaning on a node, with its key. A key's own name comes after
/// its older one.
pub(super) fn broker_names() -> impl Iterator<Item = (&'static str, &'static Key)> {
    let synonyms = BROKER.iter().chain(TOPIC).filter_map(|key| Some((key.synonym?, key)));
    synonyms.chain(node_keys().chain(TUNING).map(|key| (key.name, key)))
}
