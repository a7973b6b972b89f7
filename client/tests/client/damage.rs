//! Fetch replies that no sound log gives, and the odd ones that a compacted log does.

use bytes::Bytes;
use ottla_client::{Client, Error, ErrorKind, Record, Stop};
use ottla_protocol::fetch::{FetchRequest, PartitionResponse};
use ottla_protocol::{ErrorCode, Records};
use ottla_record::{Batch, BatchHeader};

use crate::harness::{Broker, Proxy, soon};

const RECORDS: i64 = 40;
const PER_BATCH: i64 = 4;

/// A topic of ten batches behind a proxy.
struct Log {
    proxy: Proxy,
    topic: String,
    _broker: Broker,
}

impl Log {
    async fn new() -> Self {
        let broker = Broker::start().await;
        let (topic, client) = (broker.topic(1).await, broker.client().await);
        let producer = client.producer().set("linger.ms", "60000").build().await.unwrap();
        for value in 1..=RECORDS {
            producer.enqueue(Record::new(&topic).value(value.to_string())).await.unwrap();
            if value % PER_BATCH == 0 {
                producer.flush().await.unwrap();
            }
        }
        Self { proxy: Proxy::start(&broker).await, topic, _broker: broker }
    }

    fn edit_replies(&self, edit: impl Fn(&mut PartitionResponse) + Send + 'static) {
        self.proxy.edit::<FetchRequest>(move |reply| {
            reply.responses.iter_mut().flat_map(|it| &mut it.partitions).for_each(&edit);
        });
    }

    /// Each reply has at most `most` batches. `edit` is given a batch and its true base offset.
    fn edit_batches(&self, most: usize, edit: impl Fn(i64, &mut Vec<u8>) + Send + 'static) {
        self.edit_replies(move |reply| {
            let Some(Records::Bytes(bytes)) = &mut reply.records else { return };
            let (mut rest, mut edited) = (&bytes[..], Vec::new());
            while let Some(batch) = Batch::parse(rest).ok().filter(|_| edited.len() < most) {
                let mut copy = rest.split_off(..batch.header().size()).unwrap().to_vec();
                edit(batch.header().base_offset().get(), &mut copy);
                edited.extend((!copy.is_empty()).then_some(copy));
            }
            *bytes = Bytes::from(edited.concat());
        });
    }

    /// The offsets that a reader is given up to the end, and the error that stops it short.
    async fn read(&self) -> (Vec<i64>, Option<Error>) {
        let client = Client::connect(self.proxy.bootstrap()).await.unwrap();
        let mut reader = client.reader(&self.topic).stop(Stop::End).build().await.unwrap();
        let mut offsets = Vec::new();
        loop {
            match soon(reader.recv()).await {
                Ok(Some(record)) => offsets.push(record.offset()),
                end => return (offsets, end.err()),
            }
        }
    }
}

#[tokio::test]
async fn a_flipped_bit_in_a_base_offset_is_an_error_after_the_sound_records() {
    let log = Log::new().await;
    // Whether the batch is first in a reply, in the middle of one or last.
    for most in [10, 2, 3, 4] {
        for (damaged, bit) in [12, 36].into_iter().flat_map(|at| (0..64).map(move |bit| (at, bit)))
        {
            if (8..62).contains(&bit) {
                continue;
            }
            log.edit_batches(most, move |base, batch| {
                if base == damaged {
                    batch[..8].copy_from_slice(&(base ^ 1 << bit).to_be_bytes());
                }
            });

            let (offsets, error) = log.read().await;

            let case = format!("bit {bit} of offset {damaged}, {most} batches to a reply");
            assert_eq!(offsets, Vec::from_iter(0..damaged), "{case}");
            let error = error.unwrap();
            assert_eq!(error.kind(), ErrorKind::Corrupt, "{case}");
            assert!(error.to_string().contains(&format!("at offset {damaged}:")), "{error}");
        }
    }
}

#[tokio::test]
async fn a_brokers_word_that_its_log_is_corrupt_reaches_the_reader() {
    let log = Log::new().await;
    log.edit_replies(|reply| {
        (reply.error_code, reply.records) = (ErrorCode::CORRUPT_MESSAGE, Some(Records::EMPTY));
    });

    let (offsets, error) = log.read().await;

    let error = error.unwrap();
    assert_eq!((offsets.len(), error.kind()), (0, ErrorKind::Corrupt));
    let place = format!("partition {}-0 cannot be read at offset 0", log.topic);
    assert!(error.to_string().contains(&place), "{error}");
}

#[tokio::test]
async fn gaps_and_empty_batches_of_a_compacted_log_are_read_through() {
    let log = Log::new().await;
    for (most, codec) in [1, 2, 10].into_iter().flat_map(|most| (0..5).map(move |it| (most, it))) {
        log.edit_batches(most, move |base, batch| match base {
            0 | 16 | 28 => batch.clear(),
            8 | 12 | 20 | 36 => empty(batch, codec),
            _ => {}
        });

        let (offsets, error) = log.read().await;

        assert!(error.is_none(), "{error:?}");
        assert_eq!(offsets, Vec::from_iter((4..8).chain(24..28).chain(32..36)));
    }
}

/// Leaves the header, as compaction does with a producer's last batch.
fn empty(batch: &mut Vec<u8>, codec: u8) {
    batch.truncate(BatchHeader::LEN);
    batch[8..12].copy_from_slice(&(BatchHeader::LEN as u32 - 12).to_be_bytes());
    batch[22] |= codec;
    batch[57..].fill(0);
    let checksum = crc_fast::crc32_iscsi(&batch[21..]);
    batch[17..21].copy_from_slice(&checksum.to_be_bytes());
}
