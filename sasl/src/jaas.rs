//! The one line of JAAS with which Kafka's settings give accounts.

use std::collections::BTreeMap;
use std::iter::Peekable;
use std::str::Chars;

use crate::Secret;

const FORM: &str = r#"write it as: MODULE required name="value" ...;"#;

/// The options of `PlainLoginModule` or `ScramLoginModule`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Jaas {
    /// From `username` and `password`: whom to authenticate as.
    pub own: Option<(String, Secret)>,
    /// From each `user_NAME`: who may authenticate.
    pub accounts: BTreeMap<String, Secret>,
}

#[derive(PartialEq)]
enum Token {
    Text(String),
    Equals,
    End,
}

impl Jaas {
    /// Reads `MODULE required name="value" ...;`.
    ///
    /// # Errors
    /// What to do about it, quoting none of it.
    pub fn parse(line: &str) -> Result<Self, &'static str> {
        let tokens = tokens(line)?;
        let [Token::Text(module), Token::Text(flag), options @ .., Token::End] = &tokens[..] else {
            return Err(FORM);
        };
        if !matches!(module.rsplit('.').next(), Some("PlainLoginModule" | "ScramLoginModule")) {
            return Err("only PlainLoginModule and ScramLoginModule are known");
        }
        let flags = ["required", "requisite", "sufficient", "optional"];
        if !flags.iter().any(|known| flag.eq_ignore_ascii_case(known)) {
            return Err(FORM);
        }
        let (mut jaas, mut user, mut password) = (Self::default(), None, None);
        for option in options.chunks(3) {
            let [Token::Text(name), Token::Equals, Token::Text(value)] = option else {
                return Err(FORM);
            };
            match name.as_str() {
                "username" => user = Some(value.clone()),
                "password" => password = Some(value.into()),
                "tokenauth" if value == "true" => return Err("there are no delegation tokens"),
                // As in Java, a module passes over the options that it does not know.
                _ => jaas
                    .accounts
                    .extend(name.strip_prefix("user_").map(|it| (it.into(), value.into()))),
            }
        }
        if user.is_some() != password.is_some() {
            return Err("give both username and password, or neither");
        }
        Ok(Self { own: user.zip(password), ..jaas })
    }
}

fn tokens(line: &str) -> Result<Vec<Token>, &'static str> {
    let (mut chars, mut tokens) = (line.chars().peekable(), Vec::new());
    let is_in_word = |char: &char| !char.is_whitespace() && !"=;\"'".contains(*char);
    while let Some(first) = chars.next() {
        tokens.push(match first {
            '=' => Token::Equals,
            ';' => Token::End,
            '"' | '\'' => Token::Text(quoted(&mut chars, first).ok_or("a quote is not closed")?),
            _ if first.is_whitespace() => continue,
            _ => {
                let rest = std::iter::from_fn(|| chars.next_if(is_in_word));
                Token::Text([first].into_iter().chain(rest).collect())
            }
        });
    }
    Ok(tokens)
}

fn quoted(chars: &mut Peekable<Chars<'_>>, quote: char) -> Option<String> {
    let mut text = String::new();
    loop {
        text.push(match chars.next()? {
            char if char == quote => return Some(text),
            '\\' => match chars.next()? {
                'n' => '\n',
                'r' => '\r',
                't' => '\t',
                escaped => escaped,
            },
            char => char,
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn accounts_are_read_whatever_their_quotes() {
        let line =
            "a.PlainLoginModule required\n username=admin password = 'p;1'\tuser_a-b=\"x\\\" y\" ;";
        let jaas = Jaas::parse(line).unwrap();
        assert_eq!(jaas.own, Some(("admin".into(), "p;1".into())));
        assert_eq!(jaas.accounts, [("a-b".into(), "x\" y".into())].into());
        assert!(!format!("{jaas:?}").contains("p;1"));
    }

    #[test]
    fn a_line_that_is_cut_or_for_another_module_is_refused() {
        for rest in [
            "",
            "required",
            "required a;",
            "required a=\"b;",
            "required username=a;",
            "required; x",
            "a=b;",
        ] {
            assert!(Jaas::parse(&format!("PlainLoginModule {rest}")).is_err(), "{rest}");
        }
        assert!(Jaas::parse("Krb5LoginModule required;").is_err());
        assert_eq!(Jaas::parse("ScramLoginModule required;"), Ok(Jaas::default()));
    }
}
