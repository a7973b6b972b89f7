//! `ottla acl`.

use std::net::IpAddr;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use ottla_client::admin::{Acl, AclFilter, Admin, Operation, Resource};
use serde_json::{Value, json};

use crate::failure::{Exit, Failure};
use crate::output::{Output, Table, counted};
use crate::plan::Consent;
use crate::remote::Remote;

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {
    /// List the rules, or those of some resources or of one user
    List(Selection),
    /// Allow a user operations on resources
    Allow(Grant),
    /// Deny them, whatever other rules allow
    Deny(Grant),
    /// Delete the rules that `list` shows for the same arguments
    Delete {
        #[command(flatten)]
        selection: Selection,
        /// Only those for these operations
        #[arg(long, value_name = "OPERATION,..", value_delimiter = ',', value_parser = operation())]
        operations: Vec<Operation>,
        #[command(flatten)]
        consent: Consent,
    },
}

#[derive(Debug, clap::Args)]
pub(crate) struct Selection {
    /// A user's name, with or without User: before it
    who: Option<String>,
    #[command(flatten)]
    resources: Resources,
}

#[derive(Debug, clap::Args)]
pub(crate) struct Grant {
    /// A user's name, with or without User: before it; * is everyone
    who: String,
    #[arg(required = true, num_args = 1, value_name = "OPERATION,..", value_delimiter = ',', value_parser = operation())]
    operations: Vec<Operation>,
    #[command(flatten)]
    resources: Resources,
    /// Only from this address, or on Ottla from this block, as in 10.0.0.0/8
    #[arg(long, value_name = "ADDRESS", default_value = "*", value_parser = host)]
    host: String,
}

#[derive(Debug, clap::Args)]
struct Resources {
    /// A topic, or * for all; may be repeated
    #[arg(long, value_name = "NAME")]
    topic: Vec<String>,
    /// A consumer group, likewise
    #[arg(long, value_name = "NAME")]
    group: Vec<String>,
    /// A transactional id, likewise
    #[arg(long, value_name = "NAME")]
    transactional_id: Vec<String>,
    /// The cluster itself
    #[arg(long)]
    cluster: bool,
    /// Take each name for the start of any number of names
    #[arg(long)]
    prefix: bool,
}

pub(crate) async fn run(command: Command, remote: &Remote, out: Output) -> Result<(), Failure> {
    match command {
        Command::List(selection) => {
            let rules = selection.find(&remote.connect().await?.admin()).await?;
            out.show(json(&rules), &[table(&rules)])
        }
        Command::Allow(grant) => add(grant.rules(Acl::allow)?, remote, out).await,
        Command::Deny(grant) => add(grant.rules(Acl::deny)?, remote, out).await,
        Command::Delete { selection, operations, consent } => {
            let admin = remote.connect().await?.admin();
            let mut rules = selection.find(&admin).await?;
            rules.retain(|rule| operations.is_empty() || operations.contains(&rule.operation()));
            if rules.is_empty() {
                return Err(Failure::new(Exit::NotFound, "no access rule fits"));
            }
            let count = counted(rules.len(), "access rule");
            consent.obtain(out, &format!("delete {count}"), Some(table(&rules)))?;
            all_done(admin.delete_acls(rules.clone()).await)?;
            out.done(json(&rules), format_args!("deleted {count}"))
        }
    }
}

async fn add(rules: Vec<Acl>, remote: &Remote, out: Output) -> Result<(), Failure> {
    all_done(remote.connect().await?.admin().create_acls(rules.clone()).await)?;
    out.done(json(&rules), format_args!("added {}", counted(rules.len(), "access rule")))
}

fn all_done(outcomes: Vec<ottla_client::Result<()>>) -> Result<(), Failure> {
    let has_changed_some = outcomes.iter().any(Result::is_ok);
    let outcome = outcomes.into_iter().collect::<Result<(), _>>().map_err(Failure::from);
    outcome.map_err(|failure| if has_changed_some { failure.partly_written() } else { failure })
}

impl Selection {
    async fn find(&self, admin: &Admin) -> Result<Vec<Acl>, Failure> {
        let (filter, wanted) = (AclFilter::default(), self.resources.list()?);
        let filter = self.who.iter().map(|who| principal(who)).fold(filter, AclFilter::principal);
        let mut rules = admin.list_acls(&filter).await?;
        rules.retain(|rule| wanted.is_empty() || wanted.contains(rule.resource()));
        Ok(rules)
    }
}

impl Grant {
    fn rules(&self, rule: fn(String, Operation, Resource) -> Acl) -> Result<Vec<Acl>, Failure> {
        let resources = self.resources.list()?;
        if resources.is_empty() {
            return Err(Failure::bad_input(
                "name a --topic, a --group, a --transactional-id or the --cluster",
            ));
        }
        let pairs =
            resources.iter().flat_map(|it| self.operations.iter().map(move |&to| (to, it.clone())));
        Ok(pairs.map(|(to, on)| rule(principal(&self.who), to, on).from_host(&self.host)).collect())
    }
}

impl Resources {
    fn list(&self) -> Result<Vec<Resource>, Failure> {
        let named = (self.topic.iter().map(Resource::topic))
            .chain(self.group.iter().map(Resource::group))
            .chain(self.transactional_id.iter().map(Resource::transactional_id));
        let mut all = Vec::from_iter(named.map(|it| if self.prefix { it.prefixed() } else { it }));
        if self.prefix && all.is_empty() {
            return Err(Failure::bad_input(
                "--prefix goes with --topic, --group or --transactional-id",
            ));
        }
        all.extend(self.cluster.then(Resource::cluster));
        Ok(all)
    }
}

fn principal(who: &str) -> String {
    format!("User:{}", who.strip_prefix("User:").unwrap_or(who))
}

fn operation() -> impl TypedValueParser<Value = Operation> {
    PossibleValuesParser::new(Operation::NAMED.iter().map(|&(name, _)| name)).map(|chosen| {
        Operation::NAMED.iter().find(|(name, _)| *name == chosen).expect("it is one of them").1
    })
}

/// A broker would take a host's name too, and the rule would then fit nobody.
fn host(text: &str) -> Result<String, &'static str> {
    let address = text.split_once('/').map_or(text, |(address, _)| address);
    let is_valid = text == "*" || address.parse::<IpAddr>().is_ok();
    if is_valid { Ok(text.to_owned()) } else { Err("expected an IP address, not a name") }
}

fn words(rule: &Acl) -> (&'static str, &'static str) {
    let pattern = if rule.resource().is_prefix() { "prefixed" } else { "literal" };
    (if rule.is_allowed() { "allow" } else { "deny" }, pattern)
}

fn table(rules: &[Acl]) -> Table {
    let mut table = Table::new(&[
        "RESOURCE",
        "NAME",
        "PATTERN",
        "PRINCIPAL",
        "HOST",
        "OPERATION",
        "PERMISSION",
    ]);
    for rule in rules {
        let (on, (permission, pattern)) = (rule.resource(), words(rule));
        table.row(&[
            &on.kind(),
            &on.name(),
            &pattern,
            &rule.principal(),
            &rule.host(),
            &rule.operation(),
            &permission,
        ]);
    }
    table
}

fn json(rules: &[Acl]) -> Value {
    let one = |rule: &Acl| {
        let (on, (permission, pattern)) = (rule.resource(), words(rule));
        json!({
            "resource": on.kind(), "name": on.name(), "pattern": pattern,
            "principal": rule.principal(), "host": rule.host(),
            "operation": rule.operation().to_string(), "permission": permission,
        })
    };
    json!({"acls": Vec::from_iter(rules.iter().map(one))})
}
