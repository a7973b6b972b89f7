//! `ottla quota`.

use ottla_client::admin::{Party, Quota, Rate};
use serde_json::{Value, json};

use crate::failure::{Exit, Failure};
use crate::output::{Output, Table};
use crate::remote::Remote;

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {
    /// List the quotas
    List,
    /// Limit what a user, a client id or both may write to and read from each broker
    #[command(group(clap::ArgGroup::new("rates").required(true).multiple(true)))]
    Set {
        #[command(flatten)]
        whom: Whom,
        /// Bytes per second
        #[arg(long, group = "rates", value_name = "BYTES", value_parser = clap::value_parser!(u64).range(1..))]
        produce: Option<u64>,
        /// Bytes per second
        #[arg(long, group = "rates", value_name = "BYTES", value_parser = clap::value_parser!(u64).range(1..))]
        consume: Option<u64>,
    },
    /// Lift both limits
    Delete(Whom),
}

#[derive(Debug, clap::Args)]
#[group(required = true, multiple = true)]
pub(crate) struct Whom {
    /// A user's name
    #[arg(long, value_name = "NAME", conflicts_with = "each_user")]
    for_user: Option<String>,
    /// Each user who has no quota of their own
    #[arg(long)]
    each_user: bool,
    /// A client id
    #[arg(long, value_name = "ID", conflicts_with = "each_client")]
    for_client: Option<String>,
    /// Each client id that has no quota of its own
    #[arg(long)]
    each_client: bool,
}

pub(crate) async fn run(command: Command, remote: &Remote, out: Output) -> Result<(), Failure> {
    let admin = remote.connect().await?.admin();
    match command {
        Command::List => list(&admin.list_quotas().await?, out),
        Command::Set { whom, produce, consume } => {
            let mut rates = vec![(Rate::Produce, produce), (Rate::Consume, consume)];
            rates.retain(|(_, bytes)| bytes.is_some());
            admin.set_quotas(&whom.party(), &rates).await?;
            out.done(json(&whom.party()), "set the quota")
        }
        Command::Delete(whom) => {
            if admin.list_quotas().await?.iter().all(|quota| *quota.party() != whom.party()) {
                return Err(Failure::new(Exit::NotFound, "there is no such quota"));
            }
            admin
                .set_quotas(&whom.party(), &[(Rate::Produce, None), (Rate::Consume, None)])
                .await?;
            out.done(json(&whom.party()), "deleted the quota")
        }
    }
}

impl Whom {
    fn party(&self) -> Party {
        let mut party = Party::default();
        if self.each_user || self.for_user.is_some() {
            party = party.of_user(self.for_user.as_deref());
        }
        if self.each_client || self.for_client.is_some() {
            party = party.of_client_id(self.for_client.as_deref());
        }
        party
    }
}

fn list(quotas: &[Quota], out: Output) -> Result<(), Failure> {
    let (mut table, mut all) =
        (Table::new(&["USER", "CLIENT-ID", "QUOTA", "BYTES-PER-SECOND"]), Vec::new());
    for quota in quotas {
        let party = quota.party();
        let [user, client_id] = [party.user(), party.client_id()]
            .map(|it| it.map_or("-", |name| name.unwrap_or("(each)")));
        table.row(&[&user, &client_id, &quota.rate().key(), &quota.bytes_per_second()]);
        let mut one = json(party);
        (one["quota"], one["bytes_per_second"]) =
            (quota.rate().key().into(), quota.bytes_per_second().into());
        all.push(one);
    }
    out.show(json!({"quotas": all}), &[table])
}

fn json(party: &Party) -> Value {
    json!({
        "user": party.user().flatten(), "each_user": party.user() == Some(None),
        "client_id": party.client_id().flatten(), "each_client": party.client_id() == Some(None),
    })
}
