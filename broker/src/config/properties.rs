//! Java's `.properties` format, as `Properties.load` reads it.
//!
//! The `java-properties` crate differs from Java: it refuses `\u` in a comment and pairs of
//! surrogates, and drops a last line that ends in a backslash.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use super::ConfigError;
use super::error::{Given, Origin, Shown};

pub(super) const MAX_FILE_BYTES: usize = 1 << 20;
const BLANK: [char; 3] = [' ', '\t', '\x0c'];
const BOM: char = '\u{feff}';

/// The settings in the file at `path`, in order.
pub(super) fn read(path: &Path) -> Result<Vec<Given>, ConfigError> {
    let path = Arc::<Path>::from(path);
    let refuse = |problem: &str| ConfigError::new(&Origin::File(path.clone()), problem);
    let mut bytes = Vec::new();
    File::open(&path)
        .and_then(|file| file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| refuse(&format!("cannot read the settings file: {error}")))?;
    if bytes.len() > MAX_FILE_BYTES {
        return Err(refuse("a settings file may hold at most 1 MiB; is this the right file?"));
    }
    // A byte-order mark chooses UTF-16 instead. Bytes that do not decode become U+FFFD.
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    if text.contains('\0') {
        return Err(refuse("not text, or UTF-16 with no byte-order mark; save it as UTF-8"));
    }
    let settings = parse(&text, &path)?;
    // In a comment such bytes do no harm.
    let is_damaged = |it: &&Given| {
        is_malformed
            && [&it.name, &it.text].iter().any(|it| it.contains(char::REPLACEMENT_CHARACTER))
    };
    match settings.iter().find(is_damaged) {
        Some(Given { name, origin, .. }) => {
            let (name, encoding) = (Shown(name), encoding.name());
            let problem =
                format_args!("{name}: this line is not valid {encoding}; save the file as UTF-8");
            Err(ConfigError::new(origin, problem))
        }
        None => Ok(settings),
    }
}

fn parse(text: &str, path: &Arc<Path>) -> Result<Vec<Given>, ConfigError> {
    let text = text.replace("\r\n", "\n");
    // Files that were joined together have a byte-order mark in the middle.
    let lines = text.split(['\n', '\r']).map(|line| line.trim_start_matches(BOM));
    let mut lines = lines.map(|line| line.trim_start_matches(BLANK)).zip(1..);
    let mut settings = Vec::new();
    while let Some((mut line, number)) = lines.next() {
        if line.is_empty() || line == "\\" || line.starts_with(['#', '!']) {
            continue;
        }
        let mut joined = String::new();
        while (line.len() - line.trim_end_matches('\\').len()) % 2 == 1 {
            joined.push_str(&line[..line.len() - 1]);
            line = lines.next().map_or("", |(line, _)| line);
        }
        joined.push_str(line);

        let origin = Origin::Line(path.clone(), number);
        let (name, text) = split(&joined);
        let Some((name, text)) = unescape(name).zip(unescape(text)) else {
            let advice = r"\u needs the four hex digits of a character; write a backslash as \\";
            return Err(ConfigError::new(&origin, format_args!("{}: {advice}", Shown(name))));
        };
        settings.push(Given { name, text, origin });
    }
    Ok(settings)
}

/// A key ends at the first `=`, `:` or blank that is not escaped.
fn split(line: &str) -> (&str, &str) {
    let mut escaped = false;
    let end = line.find(|char| {
        let ends = !escaped && (matches!(char, '=' | ':') || BLANK.contains(&char));
        escaped = !escaped && char == '\\';
        ends
    });
    let (name, rest) = line.split_at(end.unwrap_or(line.len()));
    let rest = rest.trim_start_matches(BLANK);
    (name, rest.strip_prefix(['=', ':']).unwrap_or(rest).trim_start_matches(BLANK))
}

/// Works in UTF-16, since one character may be written as two `\u` escapes.
fn unescape(text: &str) -> Option<String> {
    let mut units = Vec::with_capacity(text.len());
    let mut chars = text.chars();
    while let Some(char) = chars.next() {
        let char = match char {
            '\\' => match chars.next()? {
                'u' => {
                    let mut digit = || chars.next()?.to_digit(16);
                    units.push((0..4).try_fold(0, |unit, _| Some(unit << 4 | digit()? as u16))?);
                    continue;
                }
                't' => '\t',
                'n' => '\n',
                'r' => '\r',
                'f' => '\x0c',
                other => other,
            },
            other => other,
        };
        units.extend_from_slice(char.encode_utf16(&mut [0; 2]));
    }
    String::from_utf16(&units).ok()
}
