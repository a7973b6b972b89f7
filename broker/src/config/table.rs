//! Every setting that Ottla checks. Ranges are Kafka 4.4's, or narrower where Kafka checks too
//! little. The broker keys of Kafka that are merely recognised are in [`foreign`](super::foreign).

use std::time::Duration;

use ottla_record::{Compression, TimestampType};
use ottla_replication::AckFsync;

use super::key::{ACK_FSYNC_MODES, CODECS, Key, TIMESTAMP_TYPES};
use super::spec::Kind::{
    Bool, Int, IntOrMinusOne, List, OneOf, Ratio, Replicas, Secret, SomeOf, Text,
};
use super::spec::Spec;
use super::tuning::TUNING;

/// Declares a list of settings, and a typed [`Key`](super::key::Key) for each one that the code
/// reads. A type that cannot hold every value of its setting does not compile.
macro_rules! keys {
    ($(#[$doc:meta])* $list:ident: $($constant:tt $(: $type:ty)? = $spec:expr;)*) => {
        $(#[$doc])*
        pub(super) static $list: &[Spec] = &[$($spec),*];
        $(keys!(@key $constant $(: $type)? = $spec);)*
    };
    (@key _ = $spec:expr) => {};
    (@key $constant:ident: $type:ty = $spec:expr) => {
        pub(super) const $constant: &super::key::Key<$type> = &super::key::Key::new($spec);
    };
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

    NODE_ID: i32 = Spec::new("node.id", Int(0, INT), "The number of this node")
        .synonym("broker.id").default("1");
    RACK: String = Spec::new("broker.rack", Text, "The rack that clients are told this node is in");
    LOG_DIRS: Vec<String> = Spec::new("log.dirs", List, "The directories that hold the data")
        .synonym("log.dir").default("./data");
    DISK_RESERVE: u64 = Spec::new("log.disk.reserve.bytes", Int(0, LONG),
        "Produce requests are refused while a directory has less than this free. Ottla's own")
        .default("67108864");
    CHECKPOINT_INTERVAL: Duration = Spec::new("log.flush.offset.checkpoint.interval.ms", Int(1, INT),
        "How often the point that recovery starts from is recorded").default("60000");

    LISTENERS: Vec<String> = Spec::new("listeners", List, "Where to listen, each as `NAME://HOST:PORT`")
        .default("PLAINTEXT://127.0.0.1:9092");
    ADVERTISED_LISTENERS: Vec<String> = Spec::new("advertised.listeners", List,
        "The address that clients are given for each listener. By default the bound one");
    PROTOCOL_MAP: Vec<String> = Spec::new("listener.security.protocol.map", List,
        "The protocol of each listener, as `NAME:PROTOCOL`, unless it is named after one: `PLAINTEXT`, \
        `SSL`, `SASL_PLAINTEXT` or `SASL_SSL`");
    CONTROLLER_LISTENERS: Vec<String> = Spec::new("controller.listener.names", List,
        "The first of these listeners is for the other nodes. None is opened without voters");
    VOTERS: Vec<String> = Spec::new("controller.quorum.voters", List,
        "The nodes that hold the cluster's metadata, each as `ID@HOST:PORT`. With none, the node is alone");
    BOOTSTRAP_SERVERS: Vec<String> = Spec::new("controller.quorum.bootstrap.servers", List,
        "Without voters, at most this node's own controller listener. With them, it is not used");
    BROKER_HEARTBEAT: Duration = Spec::new("broker.heartbeat.interval.ms", Int(10, INT),
        "How often a node tells the controller that it is alive").default("500");
    BROKER_SESSION: Duration = Spec::new("broker.session.timeout.ms", Int(20, INT),
        "A node that is silent for this long is fenced, and loses its leaderships").default("3000");
    CONTROLLER_TIMEOUT: Duration = Spec::new("controller.quorum.fetch.timeout.ms", Int(500, INT),
        "The voters replace a controller that is silent for this long").default("1000");
    LEADER_REBALANCE: bool = Spec::new("auto.leader.rebalance.enable", Bool,
        "Whether leadership returns to the preferred replica once that is in the ISR").default("true");
    LEADER_REBALANCE_CHECK: u64 = Spec::new("leader.imbalance.check.interval.seconds", Int(1, INT),
        "How often the controller looks for partitions that their preferred replica does not lead").default("30");
    REPLICA_LAG: Duration = Spec::new("replica.lag.time.max.ms", Int(1, LONG),
        "A follower that has not caught up for this long leaves the ISR").default("30000");
    REPLICA_FETCH_WAIT: Duration = Spec::new("replica.fetch.wait.max.ms", Int(1, INT),
        "How long a leader holds a follower's fetch when it has nothing new").default("500");
    REPLICA_FETCH_MAX: usize = Spec::new("replica.fetch.max.bytes", Int(1, INT),
        "The most that a follower fetches of one partition at once, but for a larger batch")
        .default("1048576");
    REPLICA_RESPONSE_MAX: usize = Spec::new("replica.fetch.response.max.bytes", Int(1, INT),
        "The most that a follower fetches of all partitions at once, but for a larger batch")
        .default("10485760");
    REPLICA_BACKOFF: Duration = Spec::new("replica.fetch.backoff.ms", Int(1, INT),
        "How long a follower waits after a failed fetch").default("100");
    REPLICA_TIMEOUT: Duration = Spec::new("replica.socket.timeout.ms", Int(1, INT),
        "A follower connects anew when its leader is this late with an answer").default("30000");

    MEMORY_LIMIT: Option<u64> = Spec::new("memory.limit.bytes", Int(1, LONG),
        "Lowers [other defaults](limits.md#memory) to fit. `ottla serve` takes it from its cgroup. \
        Ottla's own");
    NETWORK_THREADS: Option<usize> = Spec::new("num.network.threads", Int(1, 1024),
        "Threads that serve connections. By default one for each core, up to 8");
    IO_THREADS: usize = Spec::new("num.io.threads", Int(1, 1024),
        "The most threads in each pool. A data directory has one each for writes, cold reads and \
         background work, and the node has one for work on the CPU. Threads start when needed").default("8");
    QUEUED_REQUESTS: usize = Spec::new("queued.max.requests", Int(1, 1_000_000),
        "Jobs that may wait in each of those pools").default("500");
    MEMORY_BUDGET: Option<usize> = Spec::new("queued.max.request.bytes", IntOrMinusOne(1, MEMORY),
        "Memory for requests and replies, over all connections. -1 is 128 MiB").default("-1");
    MAX_REQUEST: usize = Spec::new("socket.request.max.bytes", Int(1, INT),
        "A larger request closes its connection").default("104857600");
    SEND_BUFFER: Option<usize> = Spec::new("socket.send.buffer.bytes", IntOrMinusOne(1, INT),
        "`SO_SNDBUF`. -1 lets the system tune it").default("-1");
    RECEIVE_BUFFER: Option<usize> = Spec::new("socket.receive.buffer.bytes", IntOrMinusOne(1, INT),
        "`SO_RCVBUF`. -1 lets the system tune it").default("-1");
    MAX_CONNECTIONS: Option<usize> = Spec::new("max.connections", Int(1, INT),
        "Connections open at once. By default derived from the limit on open files");
    MAX_PER_ADDRESS: usize = Spec::new("max.connections.per.ip", Int(0, INT),
        "Connections open at once from one address").default("2147483647");
    ADDRESS_OVERRIDES: Vec<String> = Spec::new("max.connections.per.ip.overrides", List,
        "Other limits for some addresses, each as `HOST:COUNT`");
    CONNECTION_RATE: i32 = Spec::new("max.connection.creation.rate", Int(1, INT),
        "Connections accepted in a second").default("2147483647");
    MAX_IDLE: Option<Duration> = Spec::new("connections.max.idle.ms", IntOrMinusOne(1, LONG),
        "A connection that is idle for this long is closed. -1 is never").default("600000");
    FETCH_MAX: usize = Spec::new("fetch.max.bytes", Int(1024, INT),
        "The most records in one fetch reply, though its first batch is always whole")
        .default("57671680");
    FETCH_SESSIONS: usize = Spec::new("max.incremental.fetch.session.cache.slots", Int(0, INT),
        "Fetch sessions that the node keeps").default("1000");
    DESCRIBED_PARTITIONS: usize = Spec::new("max.request.partition.size.limit", Int(1, INT),
        "The most partitions in one reply to DescribeTopicPartitions").default("2000");

    HTTP: String = Spec::new("http.listener", Text,
        "`HOST:PORT` for `/livez`, `/readyz` and `/metrics`. Off by default. Ottla's own");
    PARTITION_METRICS: bool = Spec::new("metrics.per.partition.enable", Bool,
        "Whether `/metrics` has series for each partition. Ottla's own").default("true");

    AUTO_CREATE: bool = Spec::new("auto.create.topics.enable", Bool,
        "Whether a client may create a topic by asking for its metadata").default("true");
    DELETE_TOPICS: bool = Spec::new("delete.topic.enable", Bool, "Whether topics may be deleted")
        .default("true");
    PARTITIONS: i32 = Spec::new("num.partitions", Int(1, INT),
        "Partitions of a topic that is created without a number").default("1");
    MAX_PARTITIONS: usize = Spec::new("max.partitions.per.node", Int(1, 400_000),
        "No topic is created that would take the node past this. Ottla's own").default("100000");
    JOURNAL_BYTES: u64 = Spec::new("log.journal.bytes", Int(0, LONG),
        "The most that a directory's journal takes, and that is replayed after a crash. With 0, each \
        partition is synced by itself. Ottla's own").default("268435456");
    TAIL_BYTES: usize = Spec::new("log.tail.bytes", Int(0, INT),
        "The memory in which appends wait to be written to their segments together, and the most \
        that the ring takes. With 0, each is written at once. Ottla's own").default("67108864");
    WRITE_CACHE_BYTES: u64 = Spec::new("log.write.cache.bytes", Int(0, LONG),
        "When a directory takes more than this in 10 seconds, older pages that no reader waits for \
        leave the page cache. Ottla's own").default("536870912");
    SCRUB_INTERVAL: Duration = Spec::new("log.scrub.interval.ms", Int(0, LONG),
        "Damage in data that nobody reads is found within this time. With 0, nothing is scrubbed. \
        Ottla's own").default("604800000");
    MAX_PRODUCERS: usize = Spec::new("max.producers.per.node", Int(1, INT),
        "Near this, idle idempotent producers are forgotten early, and at it new ones wait. \
        Ottla's own").default("1000000");
    PRODUCER_EXPIRATION: Duration = Spec::new("producer.id.expiration.ms", Int(1, INT),
        "How long a partition remembers an idle idempotent producer").default("86400000");
    PRODUCER_EXPIRATION_CHECK: Duration = Spec::new("producer.id.expiration.check.interval.ms", Int(1, INT),
        "How often idle producers are looked for").default("600000");

    RETENTION_MINUTES: Option<u64> = Spec::new("log.retention.minutes", IntOrMinusOne(1, INT),
        "Stands for `log.retention.ms`, unless that is set");
    RETENTION_HOURS: Option<u64> = Spec::new("log.retention.hours", IntOrMinusOne(1, INT),
        "Stands for `log.retention.minutes`, unless that is set").default("168");
    ROLL_HOURS: u64 = Spec::new("log.roll.hours", Int(1, INT),
        "Stands for `log.roll.ms`, unless that is set").default("168");
    ROLL_JITTER_HOURS: u64 = Spec::new("log.roll.jitter.hours", Int(0, INT),
        "Stands for `log.roll.jitter.ms`, unless that is set").default("0");
    RETENTION_CHECK: Duration = Spec::new("log.retention.check.interval.ms", Int(1, LONG),
        "How often old segments are looked for").default("300000");
    CLEANER: bool = Spec::new("log.cleaner.enable", Bool, "Whether topics are compacted").default("true");
    CLEANER_BACKOFF: Duration = Spec::new("log.cleaner.backoff.ms", Int(0, LONG),
        "How long the cleaner rests when no partition is due").default("15000");
    CLEANER_BUFFER: usize = Spec::new("log.cleaner.dedupe.buffer.size", Int(1024, MEMORY),
        "The most memory for the keys of one round of compaction. More keys go through a temporary file")
        .default("33554432");

    REBALANCE_DELAY: Duration = Spec::new("group.initial.rebalance.delay.ms", Int(0, INT),
        "How long an empty classic group waits for more members once the first has come")
        .default("100");
    MIN_SESSION: Duration = Spec::new("group.min.session.timeout.ms", Int(0, INT),
        "The shortest session that a member of a classic group may ask for").default("6000");
    MAX_SESSION: Duration = Spec::new("group.max.session.timeout.ms", Int(0, INT),
        "The longest session that a member of a classic group may ask for").default("1800000");
    MAX_CLASSIC_MEMBERS: usize = Spec::new("group.max.size", Int(1, INT),
        "The most members in a classic group").default("10000");
    CONSUMER_SESSION: Duration = Spec::new("group.consumer.session.timeout.ms", Int(1, INT),
        "How long a member of a consumer group may stay silent").default("45000");
    MIN_CONSUMER_SESSION: Duration = Spec::new("group.consumer.min.session.timeout.ms", Int(1, INT),
        "The least that `group.consumer.session.timeout.ms` may be").default("45000");
    MAX_CONSUMER_SESSION: Duration = Spec::new("group.consumer.max.session.timeout.ms", Int(1, INT),
        "The most that `group.consumer.session.timeout.ms` may be").default("60000");
    CONSUMER_HEARTBEAT: Duration = Spec::new("group.consumer.heartbeat.interval.ms", Int(1, INT),
        "How often a member of a consumer group is told to send a heartbeat").default("5000");
    MIN_CONSUMER_HEARTBEAT: Duration = Spec::new("group.consumer.min.heartbeat.interval.ms", Int(1, INT),
        "The least that `group.consumer.heartbeat.interval.ms` may be").default("5000");
    MAX_CONSUMER_HEARTBEAT: Duration = Spec::new("group.consumer.max.heartbeat.interval.ms", Int(1, INT),
        "The most that `group.consumer.heartbeat.interval.ms` may be").default("15000");
    MAX_CONSUMER_MEMBERS: usize = Spec::new("group.consumer.max.size", Int(1, INT),
        "The most members in a consumer group").default("10000");
    GROUP_THREADS: Option<usize> = Spec::new("group.coordinator.threads", Int(1, 1024),
        "Threads that coordinate groups. By default half of `num.network.threads`");
    MAX_GROUPS: usize = Spec::new("max.groups.per.node", Int(1, INT),
        "No group is created that would take the node past this. Ottla's own").default("100000");
    MAX_GROUP_BYTES: usize = Spec::new("max.group.bytes.per.node", Int(1, MEMORY),
        "Once all groups and their offsets take this much memory, none may grow. Ottla's own")
        .default("1073741824");
    OFFSET_METADATA: usize = Spec::new("offset.metadata.max.bytes", Int(0, SHORT),
        "The longest metadata that may be committed with an offset").default("4096");
    OFFSETS_RETENTION: u64 = Spec::new("offsets.retention.minutes", Int(1, INT),
        "How long a committed offset that no member uses is kept").default("10080");
    OFFSETS_RETENTION_CHECK: Duration = Spec::new("offsets.retention.check.interval.ms", Int(1, LONG),
        "How often expired offsets are looked for").default("600000");
    OFFSETS_COMMIT_TIMEOUT: Duration = Spec::new("offsets.commit.timeout.ms", Int(1, INT),
        "How long a change to a group may take to become durable").default("5000");
    OFFSETS_PARTITIONS: i32 = Spec::new("offsets.topic.num.partitions", Int(1, 10_000),
        "Partitions that `__consumer_offsets` is created with").default("50");
    OFFSETS_SEGMENT_BYTES: u64 = Spec::new("offsets.topic.segment.bytes", Int(1 << 20, INT),
        "The `segment.bytes` that `__consumer_offsets` is created with").default("104857600");

    TRANSACTION_THREADS: Option<usize> = Spec::new("transaction.coordinator.threads", Int(1, 1024),
        "Threads that coordinate transactions. By default half of `num.network.threads`. \
        Ottla's own");
    MAX_TRANSACTION_TIMEOUT: Duration = Spec::new("transaction.max.timeout.ms", Int(1, INT),
        "The longest that a producer may ask to keep a transaction open").default("900000");
    TRANSACTIONAL_ID_EXPIRATION: Duration = Spec::new("transactional.id.expiration.ms", Int(1, INT),
        "How long an unused transactional id is remembered").default("604800000");
    MAX_TRANSACTIONAL_IDS: usize = Spec::new("max.transactional.ids.per.node", Int(1, INT),
        "Near this, idle transactional ids are evicted, and at it new ones wait. Ottla's own")
        .default("100000");
    TRANSACTIONS_PARTITIONS: i32 = Spec::new("transaction.state.log.num.partitions", Int(1, 10_000),
        "Partitions that `__transaction_state` is created with").default("50");
    TRANSACTIONS_SEGMENT_BYTES: u64 = Spec::new("transaction.state.log.segment.bytes", Int(1 << 20, INT),
        "The `segment.bytes` that `__transaction_state` is created with").default("104857600");

    REPLICATION_FACTOR: i16 = Spec::new("default.replication.factor", Int(1, SHORT),
        "Replicas of a topic that is created without a number. In a cluster, one for each voter up to 3")
        .default("1");
    OFFSETS_REPLICATION_FACTOR: i16 = Spec::new("offsets.topic.replication.factor", Int(1, SHORT),
        "Replicas of committed offsets. In a cluster, one for each voter up to 3").default("1");
    TRANSACTIONS_REPLICATION_FACTOR: i16 = Spec::new("transaction.state.log.replication.factor",
        Int(1, SHORT), "Replicas of transactions' state. In a cluster, one for each voter up to 3")
        .default("1");
    TRANSACTIONS_MIN_ISR: usize = Spec::new("transaction.state.log.min.isr", Int(1, INT),
        "The `min.insync.replicas` that `__transaction_state` is created with. In a cluster, 2")
        .default("1");

    ROLES: Vec<String> = Spec::new("process.roles", SomeOf(&["broker", "controller"]),
        "`broker` on a node that is not among the voters")
        .only(&["broker,controller", "broker"], "Every node of Ottla's is a broker");
    _ = Spec::new("controller.quorum.auto.join.enable", Bool, "Whether to become a voter unasked")
        .only(&["false"], "The voters are those that controller.quorum.voters lists");
    _ = Spec::new("log.flush.scheduler.interval.ms", Int(0, LONG),
        "Ottla syncs by acknowledgement, so it looks for no overdue partitions")
        .default(NEVER).no_effect();
    _ = Spec::new("transaction.partition.verification.enable", Bool,
        "Whether a transaction's first batch is checked with its coordinator")
        .only(&["true"], "Without the check, a late batch could stall readers for ever");
    _ = Spec::new("transaction.two.phase.commit.enable", Bool, "Outside coordinators")
        .only(&["false"], "Ottla does not serve KIP-939");
    _ = Spec::new("remote.log.storage.system.enable", Bool, "Tiered storage")
        .only(&["false"], NO_REMOTE);
    _ = Spec::new("create.topic.policy.class.name", Text, "A check on new topics")
        .only(&[""], NO_JAVA);
    _ = Spec::new("alter.config.policy.class.name", Text, "A check on changes of settings")
        .only(&[""], NO_JAVA);
    _ = Spec::new("config.providers", List, "Sources of `${...}` values")
        .only(&[""], "Ottla cannot load Java classes, so each such value must be written out or given in a variable");
}

keys! {
    /// The settings of a node that protect a listener, and that each listener can have for itself.
    LISTENER:

    KEYSTORE: String = Spec::new("ssl.keystore.location", Text,
        "A PEM file with the private key, its certificate and that one's issuers");
    KEY: Option<ottla_sasl::Secret> = Spec::new("ssl.keystore.key", Secret, "The private key itself, in place of that file");
    CHAIN: Option<ottla_sasl::Secret> = Spec::new("ssl.keystore.certificate.chain", Secret, "The certificate chain of `ssl.keystore.key`");
    KEY_PASSWORD: Option<ottla_sasl::Secret> = Spec::new("ssl.key.password", Secret, "For a key that is encrypted");
    TRUSTSTORE: String = Spec::new("ssl.truststore.location", Text,
        "A PEM file with the CAs that are trusted to sign the certificates of clients and of the other nodes");
    TRUSTED: Option<ottla_sasl::Secret> = Spec::new("ssl.truststore.certificates", Secret, "The CAs' certificates themselves, in place of that file");
    _ = Spec::new("ssl.keystore.type", OneOf(STORES), "A store must be PEM, whatever this says");
    _ = Spec::new("ssl.truststore.type", OneOf(STORES), "A store must be PEM, whatever this says");
    CLIENT_AUTH: String = Spec::new("ssl.client.auth", OneOf(&["none", "requested", "required"]),
        "Whether clients show a certificate. As in Kafka, `SASL_SSL` heeds only a listener's own")
        .default("none");
    TLS_VERSIONS: Vec<String> = Spec::new("ssl.enabled.protocols", SomeOf(&["TLSv1", "TLSv1.1", "TLSv1.2", "TLSv1.3"]),
        "The versions of TLS. Those before 1.2 are never spoken").default("TLSv1.2,TLSv1.3");
    CIPHERS: Vec<String> = Spec::new("ssl.cipher.suites", List,
        "If set, only these are used, as far as they are AES-GCM or ChaCha20 with forward secrecy");
    NAME_CHECK: String = Spec::new("ssl.endpoint.identification.algorithm", OneOf(&["https", "HTTPS", ""]),
        "Empty lets another node's certificate be for any host name").default("https");
    PRINCIPAL_MAPPING_RULES: String = Spec::new("ssl.principal.mapping.rules", Text,
        "How the subject of a certificate becomes a principal").default("DEFAULT");
    MECHANISMS: Vec<String> = Spec::new("sasl.enabled.mechanisms", List,
        "Any of `PLAIN`, `SCRAM-SHA-256` and `SCRAM-SHA-512`").default("SCRAM-SHA-256,SCRAM-SHA-512");
    JAAS: Option<ottla_sasl::Secret> = Spec::new("sasl.jaas.config", Secret,
        "The accounts of PLAIN, as `user_NAME`, and this node's own `username` and `password`");
    SESSION_LIFETIME: Duration = Spec::new("connections.max.reauth.ms", Int(0, LONG),
        "How soon a client must re-authenticate. 0 is never").default("0");
    PASSWORD_CHECK: String = Spec::new("sasl.server.callback.handler.class", Text, "A check of passwords")
        .only(&[""], "Ottla cannot load Java classes, and checks passwords against the JAAS line or the cluster's users");
    _ = Spec::new("ssl.engine.factory.class", Text, "An implementation of TLS").only(&[""], NO_JAVA);
    _ = Spec::new("principal.builder.class", Text, "What gives a client its principal").only(
        &["", "org.apache.kafka.common.security.authenticator.DefaultKafkaPrincipalBuilder"],
        "Ottla cannot load Java classes, and takes a client's principal from SASL or from ssl.principal.mapping.rules");
}

keys! {
    /// The settings of a node that say who gets in and what they may do, on all its listeners.
    ACCESS:

    AUTHENTICATION_TIMEOUT: Duration = Spec::new("connections.max.login.ms", Int(1, INT),
        "A connection that has not got through TLS and SASL by then is closed. Ottla's own")
        .default("10000");
    UNAUTHENTICATED_REQUEST_MAX: usize = Spec::new("sasl.server.max.receive.size", Int(1024, INT),
        "The largest request before authentication").default("16384");
    FAILURE_DELAY: Duration = Spec::new("connection.failed.authentication.delay.ms", Int(0, 60_000),
        "How long the answer to a failed authentication is delayed").default("100");
    FIRST_USER: String = Spec::new("first.user.name", Text,
        "Created at start-up if the cluster has no user. Ottla's own");
    FIRST_PASSWORD: String = Spec::new("first.user.password.file", Text,
        "The file that holds that user's password. Ottla's own");
    RESET_FIRST_USER: bool = Spec::new("first.user.reset", Bool,
        "Gives that user this password at each start, [to get back in](security.md#getting-back-in). Ottla's own")
        .default("false");
    PEER_MECHANISM: String = Spec::new("sasl.mechanism.controller.protocol", Text,
        "Whose JAAS line has the accounts of the nodes. By default the first enabled mechanism's");
    REPLICA_LISTENER: String = Spec::new("inter.broker.listener.name", Text,
        "Replicas use the controller listener, which must be protected at least as well as this one");
    REPLICA_PROTOCOL: String = Spec::new("security.inter.broker.protocol",
        OneOf(&["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"]), "The controller listener must be protected at least as well as by this protocol, unless `inter.broker.listener.name` is set")
        .default("PLAINTEXT");
    SUPER_USERS: String = Spec::new("super.users", Text, "Those who may do everything, as `User:ann;User:bob`");
    ALLOW_BY_DEFAULT: bool = Spec::new("allow.everyone.if.no.acl.found", Bool,
        "Whether a resource that no ACL applies to is open to all").default("false");
    QUOTA_WINDOWS: u32 = Spec::new("quota.window.num", Int(1, 1000),
        "A quota may be used ahead for one less than this many windows").default("11");
    QUOTA_WINDOW: u64 = Spec::new("quota.window.size.seconds", Int(1, 3600), "The length of a quota's window")
        .default("1");
    AUTHORIZER: String = Spec::new("authorizer.class.name", Text, "Whether ACLs are enforced")
        .only(&["", "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "kafka.security.authorizer.AclAuthorizer", "kafka.security.auth.SimpleAclAuthorizer"],
            "Ottla enforces Kafka's ACLs, and cannot load another authorizer");
    _ = Spec::new("client.quota.callback.class", Text, "A source of quotas").only(&[""], NO_JAVA);
}

keys! {
    /// The settings of a topic: all that Kafka describes, and `ack.fsync`.
    TOPIC:

    ACK_FSYNC: AckFsync = Spec::new("ack.fsync", OneOf(ACK_FSYNC_MODES),
        "Whether `acks=all` waits for the disk. Ottla's own")
        .synonym("log.ack.fsync").default("always");
    MIN_INSYNC_REPLICAS: usize = Spec::new("min.insync.replicas", Int(1, INT),
        "The smallest ISR that takes a write with `acks=all`, or all replicas if the topic has fewer. 2 in a cluster")
        .synonym("min.insync.replicas").default("1");
    UNCLEAN_ELECTION: bool = Spec::new("unclean.leader.election.enable", Bool,
        "Whether a replica that may lack acknowledged records leads when no other can")
        .synonym("unclean.leader.election.enable").default("false");
    COMPRESSION: Option<Compression> = Spec::new("compression.type", OneOf(CODECS),
        "The codec that batches are stored in. `producer` keeps the one that they came in")
        .synonym("compression.type").default("producer");
    MAX_MESSAGE: usize = Spec::new("max.message.bytes", Int(0, INT),
        "The largest batch, both as sent and as stored")
        .synonym("message.max.bytes").default("1048588");
    MAX_DECOMPRESSED: usize = Spec::new("max.decompressed.message.bytes", Int(1, INT - 8),
        "The most that a compressed batch may expand to. Kafka applies it to each record instead")
        .synonym("max.decompressed.message.bytes").default("67108864");
    TIMESTAMP_TYPE: TimestampType = Spec::new("message.timestamp.type", OneOf(TIMESTAMP_TYPES),
        "Whether the producer or the broker dates a record")
        .synonym("log.message.timestamp.type").default("CreateTime");
    TIMESTAMP_BEFORE: i64 = Spec::new("message.timestamp.before.max.ms", Int(0, LONG),
        "How far in the past a producer may date a record")
        .synonym("log.message.timestamp.before.max.ms").default(NEVER);
    TIMESTAMP_AFTER: i64 = Spec::new("message.timestamp.after.max.ms", Int(0, LONG),
        "How far in the future a producer may date a record")
        .synonym("log.message.timestamp.after.max.ms").default("3600000");
    SEGMENT_BYTES: u64 = Spec::new("segment.bytes", Int(1 << 20, INT), "The largest segment file")
        .synonym("log.segment.bytes").default("1073741824");
    SEGMENT_INDEX_BYTES: usize = Spec::new("segment.index.bytes", Int(4, INT),
        "A segment ends when its index reaches this size")
        .synonym("log.index.size.max.bytes").default("10485760");
    INDEX_INTERVAL: usize = Spec::new("index.interval.bytes", Int(0, INT),
        "Bytes of batches between entries of the index")
        .synonym("log.index.interval.bytes").default("4096");
    SEGMENT_MS: i64 = Spec::new("segment.ms", Int(1, LONG),
        "A write ends the segment whose first batch came this long before")
        .synonym("log.roll.ms").default("604800000");
    SEGMENT_JITTER: i64 = Spec::new("segment.jitter.ms", Int(0, LONG),
        "Each segment takes up to this much off `segment.ms`")
        .synonym("log.roll.jitter.ms").default("0");

    CLEANUP_POLICY: Vec<String> = Spec::new("cleanup.policy", SomeOf(&["compact", "delete"]),
        "Whether old records are deleted, give way to newer ones with their key, both or neither")
        .synonym("log.cleanup.policy").default("delete");
    RETENTION_MS: i64 = Spec::new("retention.ms", Int(-1, LONG),
        "A segment is deleted once its newest record is this old. -1 is never")
        .synonym("log.retention.ms").default("604800000");
    RETENTION_BYTES: i64 = Spec::new("retention.bytes", Int(i64::MIN, LONG),
        "A partition's oldest segment is deleted if this much remains. Negative is never")
        .synonym("log.retention.bytes").default("-1");
    TOMBSTONE_RETENTION: i64 = Spec::new("delete.retention.ms", Int(0, LONG),
        "How long a tombstone outlives its first compaction")
        .synonym("log.cleaner.delete.retention.ms").default("86400000");
    DIRTY_RATIO: f64 = Spec::new("min.cleanable.dirty.ratio", Ratio,
        "A partition is compacted when more than this share of it never was")
        .synonym("log.cleaner.min.cleanable.ratio").default("0.5");
    MIN_COMPACTION_LAG: i64 = Spec::new("min.compaction.lag.ms", Int(0, LONG),
        "A record is not compacted before it is this old")
        .synonym("log.cleaner.min.compaction.lag.ms").default("0");
    MAX_COMPACTION_LAG: i64 = Spec::new("max.compaction.lag.ms", Int(1, LONG),
        "A partition is compacted, whatever its ratio, when a record has waited this long")
        .synonym("log.cleaner.max.compaction.lag.ms").default(NEVER);

    FLUSH_MESSAGES: i64 = Spec::new("flush.messages", Int(1, LONG),
        "Any other value than the default means `ack.fsync=always`")
        .synonym("log.flush.interval.messages").default(NEVER);
    FLUSH_MS: i64 = Spec::new("flush.ms", Int(0, LONG), "Any other value than the default means `ack.fsync=always`")
        .synonym("log.flush.interval.ms").default(NEVER);
    _ = Spec::new("remote.storage.enable", Bool, "Tiered storage").only(&["false"], NO_REMOTE);
    _ = Spec::new("errors.deadletterqueue.group.enable", Bool, "Ottla has no share groups")
        .default("false").no_effect();

    _ = Spec::new("compression.gzip.level", IntOrMinusOne(1, 9), "Ottla compresses at level 6")
        .synonym("compression.gzip.level").default("-1").no_effect();
    _ = Spec::new("compression.lz4.level", Int(1, 17), "Ottla uses LZ4's fast mode")
        .synonym("compression.lz4.level").default("9").no_effect();
    _ = Spec::new("compression.zstd.level", Int(-131_072, 22), "Ottla compresses at level 3")
        .synonym("compression.zstd.level").default("3").no_effect();
    _ = Spec::new("preallocate", Bool, "A segment file grows as it is written")
        .synonym("log.preallocate").default("false").no_effect();
    _ = Spec::new("file.delete.delay.ms", Int(0, LONG), "A reader keeps its file open instead")
        .synonym("log.segment.delete.delay.ms").default("60000").no_effect();
    _ = Spec::new("leader.replication.throttled.replicas", Replicas, "Tunes replication")
        .default("").no_effect();
    _ = Spec::new("follower.replication.throttled.replicas", Replicas, "Tunes replication")
        .default("").no_effect();
    _ = Spec::new("local.retention.ms", Int(-2, LONG), "Tunes tiered storage")
        .synonym("log.local.retention.ms").default("-2").no_effect();
    _ = Spec::new("local.retention.bytes", Int(-2, LONG), "Tunes tiered storage")
        .synonym("log.local.retention.bytes").default("-2").no_effect();
    _ = Spec::new("remote.copy.lag.ms", Int(-1, LONG), "Tunes tiered storage")
        .synonym("log.remote.copy.lag.ms").default("0").no_effect();
    _ = Spec::new("remote.copy.lag.bytes", Int(-1, LONG), "Tunes tiered storage")
        .synonym("log.remote.copy.lag.bytes").default("-1").no_effect();
    _ = Spec::new("remote.log.copy.disable", Bool, "Tunes tiered storage")
        .default("false").no_effect();
    _ = Spec::new("remote.log.delete.on.disable", Bool, "Tunes tiered storage")
        .default("false").no_effect();
}

/// Broker keys that give the default of a topic key in a coarser unit, and that unit in
/// milliseconds. The finer comes first, and wins.
pub(super) const COARSER: &[(&Spec, &Spec, i64)] = &[
    (RETENTION_MINUTES.spec(), RETENTION_MS.spec(), 60_000),
    (RETENTION_HOURS.spec(), RETENTION_MS.spec(), 3_600_000),
    (ROLL_HOURS.spec(), SEGMENT_MS.spec(), 3_600_000),
    (ROLL_JITTER_HOURS.spec(), SEGMENT_JITTER.spec(), 3_600_000),
];

/// Kafka's keys that ask for syncs at intervals.
pub(super) const FLUSH_INTERVALS: [&Key<i64>; 2] = [FLUSH_MESSAGES, FLUSH_MS];

/// The keys that only a restart changes.
pub(super) fn node_keys() -> impl Iterator<Item = &'static Spec> {
    BROKER.iter().chain(LISTENER).chain(ACCESS)
}

/// Each name that the table gives a meaning on a node, with its key. A key's own name comes after
/// its older one.
pub(super) fn broker_names() -> impl Iterator<Item = (&'static str, &'static Spec)> {
    let synonyms = BROKER.iter().chain(TOPIC).filter_map(|key| Some((key.synonym?, key)));
    synonyms.chain(node_keys().chain(TUNING).map(|key| (key.name, key)))
}
