//! The connection itself: order, idleness, and frames that make no sense.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use kafka_protocol::messages::{ApiKey, FetchRequest, MetadataRequest, ProduceRequest};
use ottla_harness::BrokerKind;
use ottla_harness::wire::{self, frame, raw_frame, request};

use crate::compare::Expected;
use crate::run::Run;
use crate::show::Show;

pub(crate) fn replies_keep_request_order(run: &mut Run) -> Result<()> {
    let (idle, topic) = (run.topic("idle", 1, &[])?, run.topic("t", 1, &[])?);
    let frames = [
        frame(12, 1, &request::fetch(&idle, 0).with_max_wait_ms(500))?,
        frame(9, 2, &request::produce(&topic, run.batch(&["a"])).with_acks(0))?,
        frame(12, 3, &request::metadata(&[]))?,
        frame(9, 4, &request::produce(&topic, run.batch(&["b"])).with_acks(1))?,
    ];
    let mut connection = run.connect()?;
    connection.write(&frames.concat())?;
    let mut next = || connection.read()?.context("the broker closed the connection");
    let first = wire::decode::<FetchRequest>(12, 1, next()?)?;
    run.see("first the fetch", first.show(&run.names), "ok ok batches=0");
    let second = wire::decode::<MetadataRequest>(12, 3, next()?)?;
    run.see("then the metadata", second.show(&run.names), "self@here");
    let third = wire::decode::<ProduceRequest>(9, 4, next()?)?;
    run.see("then the acknowledgement", third.show(&run.names), "ok base=1");
    run.ask("both records, in order", 12, &request::fetch(&topic, 0), "a b")
}

fn see_reaction(run: &mut Run, label: &str, bytes: &[u8], expected: &str) -> Result<()> {
    let mut connection = run.connect()?;
    connection.write(bytes)?;
    let reply = connection.read().with_context(|| label.to_owned())?;
    run.see(label, if reply.is_some() { "answered" } else { "closed" }, expected);
    Ok(())
}

pub(crate) fn malformed_frames_close(run: &mut Run) -> Result<()> {
    const METADATA: i16 = ApiKey::Metadata as i16;
    let mut bystander = run.connect()?;
    bystander.call(12, &request::metadata(&[]))?;
    let metadata = |body: &[u8]| raw_frame(METADATA, 1, 1, 0, body);
    for (label, bytes) in [
        ("a negative size", vec![0xff; 4]),
        ("a size over the limit", ((100 << 20) + 1_i32).to_be_bytes().to_vec()),
        ("an empty frame", vec![0; 4]),
        ("half a header", vec![0, 0, 0, 3, 0, 3, 0]),
        ("HTTP", b"GET / HTTP/1.1\r\n\r\n".to_vec()),
        ("an unknown API", raw_frame(999, 0, 1, 0, &[])?),
        ("a negative API", raw_frame(-1, 0, 1, 0, &[])?),
        ("a controller's API", raw_frame(ApiKey::Vote as i16, 0, 2, 0, &[])?),
        ("a version from the future", raw_frame(METADATA, 99, 2, 0, &[0; 4])?),
        ("a negative version", raw_frame(METADATA, -1, 1, 0, &[0; 4])?),
        ("a retired version", raw_frame(ApiKey::Fetch as i16, 3, 1, 0, &[0; 20])?),
        ("no body", metadata(&[])?),
        ("a string longer than the frame", metadata(&[0, 0, 0, 1, 0x7f, 0xff, b'a'])?),
        ("more topics than the frame holds", metadata(&i32::MAX.to_be_bytes())?),
        ("a null where none may be", metadata(&[0, 0, 0, 1, 0xff, 0xff])?),
        ("an endless varint", raw_frame(METADATA, 12, 2, 0, &[0xff; 12])?),
    ] {
        see_reaction(run, label, &bytes, "closed")?;
    }
    see_reaction(
        run,
        "bytes after a whole request",
        &metadata(&[0, 0, 0, 0, 1, 2, 3])?,
        "answered",
    )?;
    let unknown_tag = raw_frame(METADATA, 12, 2, 0, &[1, 0, 0, 1, 99, 2, 7, 7])?;
    see_reaction(run, "an unknown tagged field", &unknown_tag, "answered")?;
    let served = bystander.call(12, &request::metadata(&[]))?;
    run.see("another connection", served.show(&run.names), "self@here");
    Ok(())
}

pub(crate) fn a_count_is_only_a_claim(run: &mut Run) -> Result<()> {
    let claim = raw_frame(ApiKey::Metadata as i16, 1, 1, 0, &i32::MAX.to_be_bytes())?;
    let peak = |run: &mut Run| run.broker()?.process()?.peak_memory().context("this needs /proc");
    let before = peak(run)?;
    see_reaction(run, "2,147,483,647 topics", &claim, "closed")?;
    // A JVM's resident size moves by tens of MiB on its own.
    let allowed = if run.kind() == BrokerKind::Kafka { 256 << 20 } else { 8 << 20 };
    let grown = peak(run)?.saturating_sub(before);
    run.see(
        "memory",
        if grown < allowed { "flat".into() } else { format!("+{grown} bytes") },
        "flat",
    );
    run.ask("others are served", 12, &request::metadata(&[]), "self@here")
}

pub(crate) fn idle_means_idle(run: &mut Run) -> Result<()> {
    let topic = run.topic("t", 1, &[])?;
    let start = Instant::now();
    let (mut silent, mut parked) = (run.connect()?, run.connect()?);
    parked.send(12, &request::fetch(&topic, 0).with_max_wait_ms(5000))?;
    let closed = silent.read()?.is_none() && start.elapsed() > Duration::from_millis(1900);
    run.see("a silent connection is closed, and not early", closed, "true");
    let answer = parked.receive::<FetchRequest>(12)?.show(&run.names);
    let why = "Kafka counts a parked request as idleness";
    run.see("a parked fetch", answer, Expected::different("closed", "ok ok batches=0", why));
    Ok(())
}
