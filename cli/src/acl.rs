//! `ottla acl`.

use std::net::IpAddr;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use ottla_client::admin::{Acl, AclFilter, Admin, Operation, Resource};
use serde_json::{Value, json};

use crate::confirm::Confirmation;
use crate::connection::ConnectionArgs;
use crate::failure::{Exit, Failure};
use crate::output::{Output, Table, counted};

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {
    /// List the ACLs, or those of some resources or of one user
    List(FilterArgs),
    /// Allow a user operations on resources
    Allow(AddArgs),
    /// Deny them, whatever other ACLs allow
    Deny(AddArgs),
    /// Delete the ACLs that `list` shows for the same arguments
    Delete {
        #[command(flatten)]
        filter: FilterArgs,
        /// Only those for these operations
        #[arg(long, value_name = "OPERATION,..", value_delimiter = ',', value_parser = operation())]
        operations: Vec<Operation>,
        #[command(flatten)]
        confirmation: Confirmation,
    },
}

#[derive(Debug, clap::Args)]
pub(crate) struct FilterArgs {
    /// A user's name, with or without User: before it
    #[arg(id = "principal", value_name = "PRINCIPAL")]
    user: Option<String>,
    #[command(flatten)]
    resources: Resources,
}

#[derive(Debug, clap::Args)]
pub(crate) struct AddArgs {
    /// A user's name, with or without User: before it; * is everyone
    #[arg(id = "principal", value_name = "PRINCIPAL")]
    user: String,
    #[arg(required = true, num_args = 1, value_name = "OPERATION,..")]
    #[arg(value_delimiter = ',', value_parser = operation())]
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
    /// Treat each name as a prefix
    #[arg(long)]
    prefix: bool,
}

pub(crate) async fn run(
    command: Command,
    connection: &ConnectionArgs,
    out: Output,
) -> Result<(), Failure> {
    match command {
        Command::List(filter) => {
            let acls = filter.find(&connection.connect().await?.admin()).await?;
            out.show(json(&acls), &[table(&acls)])
        }
        Command::Allow(args) => add(args.acls(Acl::allow)?, connection, out).await,
        Command::Deny(args) => add(args.acls(Acl::deny)?, connection, out).await,
        Command::Delete { filter, operations, confirmation } => {
            let admin = connection.connect().await?.admin();
            let mut acls = filter.find(&admin).await?;
            acls.retain(|acl| operations.is_empty() || operations.contains(&acl.operation()));
            if acls.is_empty() {
                return Err(Failure::new(Exit::NotFound, "no ACL matches"));
            }
            let count = counted(acls.len(), "ACL");
            confirmation.ask(out, &format!("delete {count}"), Some(table(&acls)))?;
            all_succeeded(admin.delete_acls(acls.clone()).await)?;
            out.done(json(&acls), format_args!("deleted {count}"))
        }
    }
}

async fn add(acls: Vec<Acl>, connection: &ConnectionArgs, out: Output) -> Result<(), Failure> {
    all_succeeded(connection.connect().await?.admin().create_acls(acls.clone()).await)?;
    out.done(json(&acls), format_args!("added {}", counted(acls.len(), "ACL")))
}

fn all_succeeded(outcomes: Vec<ottla_client::Result<()>>) -> Result<(), Failure> {
    let has_changed_some = outcomes.iter().any(Result::is_ok);
    let outcome = outcomes.into_iter().collect::<Result<(), _>>().map_err(Failure::from);
    outcome.map_err(|failure| if has_changed_some { failure.partly_written() } else { failure })
}

impl FilterArgs {
    async fn find(&self, admin: &Admin) -> Result<Vec<Acl>, Failure> {
        let filter = AclFilter::default();
        let wanted = self.resources.list()?;
        let filter =
            self.user.iter().map(|user| principal(user)).fold(filter, AclFilter::principal);
        let mut acls = admin.list_acls(&filter).await?;
        acls.retain(|acl| wanted.is_empty() || wanted.contains(acl.resource()));
        Ok(acls)
    }
}

impl AddArgs {
    fn acls(&self, acl: fn(String, Operation, Resource) -> Acl) -> Result<Vec<Acl>, Failure> {
        let resources = self.resources.list()?;
        if resources.is_empty() {
            return Err(Failure::bad_input(
                "name a --topic, a --group, a --transactional-id or the --cluster",
            ));
        }
        let pairs = resources
            .iter()
            .flat_map(|it| self.operations.iter().map(move |&operation| (operation, it.clone())));
        Ok(pairs
            .map(|(operation, on)| acl(principal(&self.user), operation, on).from_host(&self.host))
            .collect())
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
        if self.cluster {
            all.push(Resource::cluster());
        }
        Ok(all)
    }
}

fn principal(user: &str) -> String {
    format!("User:{}", user.strip_prefix("User:").unwrap_or(user))
}

fn operation() -> impl TypedValueParser<Value = Operation> {
    PossibleValuesParser::new(Operation::NAMED.iter().map(|&(name, _)| name)).map(|chosen| {
        Operation::NAMED.iter().find(|(name, _)| *name == chosen).expect("it is one of them").1
    })
}

/// A broker would take a host's name too, and the ACL would then match no client.
fn host(text: &str) -> Result<String, &'static str> {
    let address = text.split_once('/').map_or(text, |(address, _)| address);
    let is_valid = text == "*" || address.parse::<IpAddr>().is_ok();
    if is_valid { Ok(text.to_owned()) } else { Err("expected an IP address, not a name") }
}

fn permission_and_pattern(acl: &Acl) -> (&'static str, &'static str) {
    let pattern = if acl.resource().is_prefix() { "prefixed" } else { "literal" };
    (if acl.is_allowed() { "allow" } else { "deny" }, pattern)
}

fn table(acls: &[Acl]) -> Table {
    let mut table = Table::new(&[
        "RESOURCE",
        "NAME",
        "PATTERN",
        "PRINCIPAL",
        "HOST",
        "OPERATION",
        "PERMISSION",
    ]);
    for acl in acls {
        let (on, (permission, pattern)) = (acl.resource(), permission_and_pattern(acl));
        table.row(&[
            &on.kind(),
            &on.name(),
            &pattern,
            &acl.principal(),
            &acl.host(),
            &acl.operation(),
            &permission,
        ]);
    }
    table
}

fn json(acls: &[Acl]) -> Value {
    let one = |acl: &Acl| {
        let (on, (permission, pattern)) = (acl.resource(), permission_and_pattern(acl));
        json!({
            "resource": on.kind(), "name": on.name(), "pattern": pattern,
            "principal": acl.principal(), "host": acl.host(),
            "operation": acl.operation().to_string(), "permission": permission,
        })
    };
    json!({"acls": Vec::from_iter(acls.iter().map(one))})
}
