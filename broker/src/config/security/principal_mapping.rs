//! `ssl.principal.mapping.rules`: from the subject of a certificate to the name of a user.

use regex::Regex;

const FORM: &str =
    "write each rule as RULE:PATTERN/REPLACEMENT/, with L or U after it, or as DEFAULT";

/// The first that fits decides.
#[derive(Debug)]
pub(crate) struct PrincipalMappingRules(Vec<Rule>);

#[derive(Debug)]
enum Rule {
    Default,
    Replace { whole: Regex, part: Regex, replacement: String, case: fn(&str) -> String },
}

impl PrincipalMappingRules {
    pub(super) fn parse(mut text: &str) -> Result<Self, &'static str> {
        let mut rules = Vec::new();
        loop {
            text = text.trim_start_matches(|char: char| char == ',' || char.is_whitespace());
            if let Some(rest) = text.strip_prefix("DEFAULT") {
                text = rest;
                rules.push(Rule::Default);
            } else if let Some(rest) = text.strip_prefix("RULE:") {
                text = rest;
                rules.push(Rule::take(&mut text)?);
            } else {
                return if text.is_empty() && !rules.is_empty() {
                    Ok(Self(rules))
                } else {
                    Err(FORM)
                };
            }
        }
    }

    /// `None` if no rule fits.
    pub(crate) fn user(&self, subject: &str) -> Option<String> {
        self.0.iter().find_map(|rule| match rule {
            Rule::Default => Some(subject.to_owned()),
            Rule::Replace { whole, part, replacement, case } => {
                whole.is_match(subject).then(|| case(&part.replace_all(subject, replacement)))
            }
        })
    }
}

impl Rule {
    /// `text` follows a `RULE:`, and is left with what follows the rule.
    fn take(text: &mut &str) -> Result<Self, &'static str> {
        let (pattern, replacement) = (until_slash(text)?, until_slash(text)?);
        let case: fn(&str) -> String = match text.chars().next() {
            Some('L') => str::to_lowercase,
            Some('U') => str::to_uppercase,
            _ => str::to_owned,
        };
        *text = text.strip_prefix(['L', 'U']).unwrap_or(text);
        let compile = |pattern: &str| {
            Regex::new(pattern)
                .map_err(|_| "a pattern is malformed, or looks around or refers back")
        };
        let (part, whole) = (compile(pattern)?, compile(&format!("^(?:{pattern})$"))?);
        Ok(Self::Replace { whole, part, replacement: translated(replacement), case })
    }
}

fn until_slash<'a>(text: &mut &'a str) -> Result<&'a str, &'static str> {
    let mut is_escaped = false;
    let ends = |char| {
        let ends = char == '/' && !is_escaped;
        is_escaped = char == '\\' && !is_escaped;
        ends
    };
    let (part, rest) = text.split_once(ends).ok_or(FORM)?;
    *text = rest;
    Ok(part)
}

/// In Java's replacements `$1x` is a group and a letter, and a backslash escapes.
fn translated(replacement: &str) -> String {
    let (mut chars, mut out) = (replacement.chars().peekable(), String::new());
    while let Some(char) = chars.next() {
        match char {
            '$' if let Some(digit) = chars.next_if(char::is_ascii_digit) => {
                out.extend(['$', '{', digit, '}'])
            }
            '\\' if chars.next_if_eq(&'$').is_some() => out.push_str("$$"),
            '\\' => out.extend(chars.next()),
            _ => out.push(char),
        }
    }
    out
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_rule_that_fits_the_whole_subject_decides() {
        let rules = r"RULE:^CN=(.*?),OU=apps$/$1x/U, RULE:CN=([^,]*),OU=a\/b/$1\/\$/L,RULE:CN=z/y/";
        let user =
            |rules: &str, subject| PrincipalMappingRules::parse(rules).unwrap().user(subject);
        assert_eq!(user(rules, "CN=Ann,OU=apps").unwrap(), "ANNX");
        assert_eq!(user(rules, "CN=Bob,OU=a/b").unwrap(), "bob/$");
        assert_eq!(user(rules, "CN=z,O=x"), None);
        assert_eq!(user(&format!("{rules},DEFAULT"), "CN=z,O=x").unwrap(), "CN=z,O=x");
        for bad in ["", "RULE:a/b", "RULE:a/b/X", "RULE:(/b/", "CN=a"] {
            assert!(PrincipalMappingRules::parse(bad).is_err(), "{bad}");
        }
    }
}
