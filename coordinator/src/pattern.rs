//! Patterns of names. Clients write them for RE2/J, which the `regex` crate nearly agrees with.

use std::sync::LazyLock;

use ottla_protocol::ErrorCode;
use regex::bytes::{Regex, RegexBuilder};

use crate::{CoordinatorError, limits};

/// Matches whole names, in time linear in their length.
#[derive(Debug)]
pub struct Pattern(Regex);

impl Pattern {
    /// Reads `source` in the syntax of RE2.
    ///
    /// # Errors
    /// `INVALID_REGULAR_EXPRESSION` if it is not valid, or is over 16 KiB, or 2 MiB once compiled.
    pub fn compile(source: &str) -> Result<Self, CoordinatorError> {
        let refuse = |why: &str| {
            let message = format_args!("The regular expression {why}.");
            CoordinatorError::new(ErrorCode::INVALID_REGULAR_EXPRESSION, message)
        };
        if source.len() > limits::PATTERN_BYTES {
            return Err(refuse(&format!("is longer than {} bytes", limits::PATTERN_BYTES)));
        }
        let whole =
            translate(source).ok_or_else(|| refuse("has a parenthesis that closes nothing"))?;
        let build = |unicode| {
            let mut builder = RegexBuilder::new(&whole);
            builder.unicode(unicode).octal(true).size_limit(limits::COMPILED_PATTERN_BYTES).build()
        };
        // Topic names are ASCII, and Unicode makes a class such as `\w` hundreds of times larger.
        // So it is left to the patterns that name something outside ASCII.
        match build(false).or_else(|_| build(true)) {
            Ok(regex) => Ok(Self(regex)),
            Err(regex::Error::CompiledTooBig(_)) => Err(refuse("is too complex")),
            Err(_) => Err(refuse("is not valid in the syntax of RE2")),
        }
    }

    /// Whether all of `name` fits it.
    pub fn matches(&self, name: &str) -> bool {
        self.0.is_match(name.as_bytes())
    }
}

/// Anchors `source`, and escapes what is plain text to RE2 but syntax to `regex`. `None` if it
/// would close the group that anchors it.
fn translate(source: &str) -> Option<String> {
    /// What both read alike though it begins with a character that would be escaped: a count, a
    /// named class, or an escape with braces.
    static SHARED: LazyLock<regex::Regex> = LazyLock::new(|| {
        let shared = r"^(\{[0-9]+(,[0-9]*)?\}|\[:\^?[a-z]+:\]|\\[pPx]\{[0-9A-Za-z_]+\})";
        regex::Regex::new(shared).expect("a valid pattern")
    });
    let (mut out, mut rest) = (String::from("^(?:"), source);
    let (mut depth, mut is_in_class) = (0_usize, false);
    while let Some(first) = rest.chars().next() {
        let shared = SHARED.find(rest).filter(|_| first != '[' || is_in_class);
        let mut taken = shared.map_or(first.len_utf8(), |shared| shared.len());
        match (first, rest[first.len_utf8()..].chars().next()) {
            _ if shared.is_some() => out += &rest[..taken],
            ('\\', Some('Q')) if !is_in_class => {
                let quoted = rest[2..].split_once(r"\E").map_or(&rest[2..], |(quoted, _)| quoted);
                out += &regex::escape(quoted);
                taken = rest.len().min(quoted.len() + 4);
            }
            ('\\', Some(escaped)) => {
                taken += escaped.len_utf8();
                out += &rest[usize::from(matches!(escaped, '<' | '>'))..taken];
            }
            ('[', _) if !is_in_class => {
                // A bracket that comes first in a class does not close it.
                let opening =
                    ["[^]", "[]", "["].into_iter().find(|opening| rest.starts_with(opening));
                (taken, is_in_class) = (opening.map_or(1, str::len), true);
                out += &rest[..taken];
            }
            ('[' | '&' | '~' | '{', _) => out.extend(['\\', first]),
            _ => {
                match first {
                    ']' => is_in_class = false,
                    '(' if !is_in_class => depth += 1,
                    ')' if !is_in_class => depth = depth.checked_sub(1)?,
                    _ => {}
                }
                out.push(first);
            }
        }
        rest = &rest[taken..];
    }
    Some(out + ")$")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_matches_whole_names_as_in_re2() {
        for (pattern, name, other) in [
            ("orders", "orders", "orders-2"),
            ("a|b", "b", "ab"),
            (r"(^logs\..*)|(^x)", "logs.web", "logs-web"),
            (r"\Qa.b\E.*", "a.b1", "axb1"),
            (r"x\Q.", "x.", "xy"),
            (r"\w{200}\d{1,2}", &format!("{}7", "w".repeat(200)), "w7"),
            (r"(?i)[[:alpha:]]+", "Ab", "a1"),
            (r"\p{Lu}\x{61}", "Aa", "aa"),
            ("[a&&b]", "a", "c"),
            ("[[a]b", "ab", "b"),
            ("[^])]", "a", "ab"),
            ("a{,2}|b", "b", "aa"),
            (r"\<a|b", "b", "a"),
            ("é|e", "e", "f"),
        ] {
            let compiled = Pattern::compile(pattern).unwrap_or_else(|e| panic!("{pattern}: {e:?}"));
            assert!(compiled.matches(name) && !compiled.matches(other), "{pattern}");
        }
    }

    #[test]
    fn a_pattern_that_is_malformed_or_huge_is_refused() {
        let long = "a".repeat(limits::PATTERN_BYTES + 1);
        for pattern in ["[", "(a", "a)(b", "*", "a\\", "(?=a)", "((a{1000}){1000}){1000}", &long] {
            let code = Pattern::compile(pattern).err().map(|error| error.code);
            assert_eq!(code, Some(ErrorCode::INVALID_REGULAR_EXPRESSION), "{pattern}");
        }
    }
}
