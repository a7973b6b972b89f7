//! Writes the data directory that stands for this release.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::sys::signal::Signal;
use ottla_client::{Client, Outcome, Record, Sasl};
use tempfile::TempDir;
use zip::ZipWriter;
use zip::write::SimpleFileOptions;

use super::{CODECS, JOURNALLED_PARTITIONS, Locked, event};
use crate::harness::eventually;

const SMALL: &str = "
    offsets.topic.num.partitions=1
    transaction.state.log.num.partitions=1
    log.cleaner.backoff.ms=10
    log.journal.bytes=16777216
";

/// One run stops cleanly, which leaves checkpoints and indexes. The next loses power.
#[test]
#[ignore = "adds a file to the source tree, once for each release"]
fn write_this_releases_directory() {
    let directory = TempDir::new().unwrap();
    let data = directory.path().join("data");
    let first_user = format!(
        "first.user.name=root\nfirst.user.password.file={}/root",
        directory.path().display()
    );
    let mut locked = Locked::start(directory.path(), &format!("{SMALL}{first_user}"));
    write_topics(&locked, &data);
    locked.run("consume events -g classic -n 2");
    locked.run("consume events -g incremental -n 3 -X group.protocol=consumer");
    with_client(&locked, async |client| {
        write_transactions(&client).await;
        write_to_each_partition(&client, "checkpointed").await;
    });
    locked.node.stop(Signal::SIGTERM);

    let mut locked = Locked::start(directory.path(), SMALL);
    locked.feed("user set ann --new-password-file /dev/stdin", "secret");
    locked.run("acl allow ann read --topic trim --prefix");
    locked.run("quota set --for-user ann --produce 1000000");
    with_client(&locked, async |client| {
        let producer = client.producer().transaction_timeout(Duration::from_secs(10));
        let mut producer = producer.build_transactional("open").await.unwrap();
        let open = producer.begin().await.unwrap();
        open.enqueue(Record::new("ledger").value("open")).await.unwrap().await.unwrap();
        std::mem::forget(open);
        write_to_each_partition(&client, "journalled").await;
    });
    locked.feed("produce ledger", "behind the open one\n");
    locked.node.stop(Signal::SIGKILL);
    lose_what_only_the_journal_synced(&data);
    archive(&data);
}

fn write_topics(locked: &Locked, data: &Path) {
    locked.run("topic create events --set index.interval.bytes=1");
    for codec in CODECS {
        locked.feed(
            &format!("produce events --input envelope -z {codec}"),
            &event(codec).to_string(),
        );
    }
    locked.feed("produce trimmed", "a\nb\nc\nd\n");
    locked.run("topic trim trimmed --before 2 --yes");

    locked.run("topic create deleted");
    let filler = Vec::from_iter((0..4000).map(|n| format!("{n}:1"))).join(",");
    for round in 0.. {
        if data.join("__cluster_metadata.snapshot").exists() {
            break;
        }
        locked.run(&format!(
            "topic alter deleted --set leader.replication.throttled.replicas={filler},0:{round}"
        ));
    }
    locked.run("topic delete deleted --yes");

    let eager = "--set segment.ms=1 --set min.cleanable.dirty.ratio=0";
    locked.run(&format!("topic create compacted --set cleanup.policy=compact {eager}"));
    for lines in ["a:a1\nb:b1\n", "a:a2\n", "c:c1\n"] {
        locked.feed("produce compacted --key-separator :", lines);
    }
    eventually("it is compacted", || locked.run("consume compacted") == "b1\na2\nc1\n");
    locked.run("topic create journalled --partitions 2");
    locked.run(&format!("topic alter journalled --partitions {JOURNALLED_PARTITIONS}"));
    locked.run("topic create ledger");
}

pub(super) fn with_client(locked: &Locked, work: impl AsyncFnOnce(Client)) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let client = Client::builder(&locked.node.address).sasl(Sasl::scram_sha512("root", "pw"));
    runtime.block_on(async { work(client.connect().await.unwrap()).await });
}

async fn write_transactions(client: &Client) {
    let mut producer = client.producer().build_transactional("ended").await.unwrap();
    for value in ["committed", "aborted"] {
        let transaction = producer.begin().await.unwrap();
        transaction.enqueue(Record::new("ledger").value(value)).await.unwrap().await.unwrap();
        match value {
            "aborted" => transaction.abort().await.unwrap(),
            _ => assert!(matches!(transaction.commit().await.unwrap(), Outcome::Committed)),
        }
    }
    let mut pipe =
        client.consumer("pipe").topics(["events"]).build_transactional("pipe").await.unwrap();
    let (_, transaction) = pipe.begin(1).await.unwrap();
    transaction.enqueue(Record::new("ledger").value("piped")).await.unwrap();
    assert!(matches!(transaction.commit().await.unwrap(), Outcome::Committed));
    pipe.close().await.unwrap();
}

/// In one request, so that the logs wait for a sync together.
async fn write_to_each_partition(client: &Client, word: &str) {
    let producer = client.producer().linger(Duration::from_secs(1)).build().await.unwrap();
    for index in 0..JOURNALLED_PARTITIONS {
        let record = Record::new("journalled").partition(index).value(format!("{word} {index}"));
        producer.enqueue(record).await.unwrap();
    }
    producer.close().await.unwrap();
}

/// Cuts the last batch off each segment whose copy of it is in the journal.
fn lose_what_only_the_journal_synced(data: &Path) {
    let journal = fs::read(data.join("+journal-0")).unwrap();
    let mut lost = 0;
    for index in 0..JOURNALLED_PARTITIONS {
        let path = data.join(format!("journalled-{index}/{:020}.log", 0));
        let segment = fs::read(&path).unwrap();
        let first_batch_bytes = 12 + u32::from_be_bytes(segment[8..12].try_into().unwrap());
        let (first, last) = segment.split_at(first_batch_bytes as usize);
        if journal.windows(last.len()).any(|bytes| bytes == last) {
            fs::write(path, first).unwrap();
            lost += 1;
        }
    }
    assert!(lost > 0, "the journal holds none of the batches");
}

fn archive(data: &Path) {
    let name = format!("tests/ottla/released/{}.zip", env!("CARGO_PKG_VERSION"));
    let file = File::create_new(Path::new(env!("CARGO_MANIFEST_DIR")).join(name));
    let mut archive = ZipWriter::new(file.expect("a release's directory is written once"));
    for path in files(data) {
        let name = path.strip_prefix(data).unwrap().to_str().unwrap();
        archive.start_file(name, SimpleFileOptions::default()).unwrap();
        archive.write_all(&fs::read(&path).unwrap()).unwrap();
    }
    archive.finish().unwrap();
}

fn files(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| files(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.to_owned()],
    }
}
