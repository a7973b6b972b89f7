//! Cuts the input into chunks that end where a line does, on a thread that may block.

use std::io::{self, Read};

use tokio::sync::mpsc;

use crate::failure::Failure;

/// No record is larger than this, whatever the producer's settings.
const MAX_LINE_BYTES: usize = 128 << 20;
const READ_BYTES: usize = 256 << 10;
const UTF8_BOM: &[u8] = b"\xef\xbb\xbf";

pub(super) type Chunks = mpsc::Receiver<Result<Vec<u8>, Failure>>;

/// One chunk waits at most. If `is_raw`, all of the input is one chunk.
pub(super) fn read_stdin(is_raw: bool) -> Result<Chunks, Failure> {
    let (sender, chunks) = mpsc::channel(1);
    let read = move || {
        let send = |chunk| sender.blocking_send(chunk).is_ok();
        if let Err(failure) = read_chunks(io::stdin().lock(), is_raw, |chunk| send(Ok(chunk))) {
            send(Err(failure));
        }
    };
    let spawned = std::thread::Builder::new().name("stdin".to_owned()).spawn(read);
    spawned.map(|_| chunks).map_err(unreadable)
}

/// The lines of a chunk, without their LF or CRLF.
pub(super) fn split(mut chunk: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let len = memchr::memchr(b'\n', chunk).map_or(chunk.len(), |at| at + 1);
        let line = chunk.split_off(..len).filter(|line| !line.is_empty())?;
        Some(line.strip_suffix(b"\r\n").or(line.strip_suffix(b"\n")).unwrap_or(line))
    })
}

fn read_chunks(
    mut input: impl Read,
    is_raw: bool,
    mut send: impl FnMut(Vec<u8>) -> bool,
) -> Result<(), Failure> {
    let (mut block, mut pending, mut is_first) = (vec![0; READ_BYTES], Vec::new(), true);
    loop {
        let block = match input.read(&mut block) {
            Ok(0) => break,
            Ok(count) => &block[..count],
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            Err(error) => return Err(unreadable(error)),
        };
        let lines_end = memchr::memrchr(b'\n', block).filter(|_| !is_raw).map_or(0, |at| at + 1);
        if lines_end > 0 {
            pending.extend_from_slice(&block[..lines_end]);
            if std::mem::take(&mut is_first) {
                check_start(&mut pending)?;
            }
            if !send(std::mem::take(&mut pending)) {
                return Ok(());
            }
        }
        pending.extend_from_slice(&block[lines_end..]);
        if pending.len() > MAX_LINE_BYTES {
            return Err(Failure::bad_input(format!(
                "the record is over {} MiB",
                MAX_LINE_BYTES >> 20
            )));
        }
    }
    if is_first && !is_raw {
        check_start(&mut pending)?;
        if pending.trim_ascii_end().contains(&b'\r') {
            let advice =
                r"Convert it with `tr '\r' '\n'`, or send it as one record with --input raw.";
            return Err(Failure::bad_input("the lines of the input end in CR alone").advise(advice));
        }
    }
    send(pending);
    Ok(())
}

fn check_start(chunk: &mut Vec<u8>) -> Result<(), Failure> {
    if chunk.starts_with(b"\xff\xfe") || chunk.starts_with(b"\xfe\xff") {
        let advice = "Save it as UTF-8, or convert it with `iconv -f UTF-16 -t UTF-8`.";
        return Err(
            Failure::bad_input("the input begins with a UTF-16 byte order mark").advise(advice)
        );
    }
    if chunk.starts_with(UTF8_BOM) {
        chunk.drain(..UTF8_BOM.len());
    }
    Ok(())
}

fn unreadable(error: io::Error) -> Failure {
    Failure::failed(format!("cannot read stdin: {error}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_are_the_same_wherever_the_reads_end() {
        let input = b"\xef\xbb\xbfa\r\n\r\nb\rc\n\xef\xbb\xbfd\r";
        for first in 0..input.len() {
            for second in first..input.len() {
                let reads = input[..first].chain(&input[first..second]).chain(&input[second..]);
                let mut lines = Vec::new();
                let collect = |chunk: Vec<u8>| {
                    lines.extend(split(&chunk).map(<[u8]>::to_vec));
                    true
                };
                read_chunks(reads, false, collect).unwrap();
                assert_eq!(lines, [&b"a"[..], b"", b"b\rc", b"\xef\xbb\xbfd\r"]);
            }
        }
    }

    #[test]
    fn an_endless_line_is_refused() {
        let failure = read_chunks(io::repeat(b'\n'), true, |_| true).unwrap_err();
        assert_eq!(failure.message, "the record is over 128 MiB");
    }
}
