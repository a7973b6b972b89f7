//! `ottla quota`.

use ottla_client::admin::{Quota, QuotaEntity, QuotaType};
use serde_json::{Value, json};

use crate::connection::ConnectionArgs;
use crate::failure::{Exit, Failure};
use crate::output::{Output, Table};
use crate::units::size;

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {
    /// List the quotas
    List,
    /// Limit what a user, a client id or both may write to and read from each broker
    #[command(group(clap::ArgGroup::new("rates").required(true).multiple(true)))]
    Set {
        #[command(flatten)]
        entity: EntityArgs,
        /// What it may write each second: bytes, or a size such as 5MB or 5MiB
        #[arg(long, group = "rates", value_name = "SIZE", value_parser = size)]
        produce: Option<u64>,
        /// What it may read each second, likewise
        #[arg(long, group = "rates", value_name = "SIZE", value_parser = size)]
        consume: Option<u64>,
    },
    /// Remove both quotas
    Delete(EntityArgs),
}

#[derive(Debug, clap::Args)]
#[group(required = true, multiple = true)]
pub(crate) struct EntityArgs {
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

pub(crate) async fn run(
    command: Command,
    connection: &ConnectionArgs,
    out: Output,
) -> Result<(), Failure> {
    let admin = connection.connect().await?.admin();
    match command {
        Command::List => list(&admin.list_quotas().await?, out),
        Command::Set { entity, produce, consume } => {
            let mut rates = vec![(QuotaType::Produce, produce), (QuotaType::Consume, consume)];
            rates.retain(|(_, bytes)| bytes.is_some());
            admin.set_quotas(&entity.entity(), &rates).await?;
            out.done(json(&entity.entity()), "set the quota")
        }
        Command::Delete(entity) => {
            if admin.list_quotas().await?.iter().all(|quota| *quota.entity() != entity.entity()) {
                return Err(Failure::new(Exit::NotFound, "there is no such quota"));
            }
            admin
                .set_quotas(
                    &entity.entity(),
                    &[(QuotaType::Produce, None), (QuotaType::Consume, None)],
                )
                .await?;
            out.done(json(&entity.entity()), "deleted the quota")
        }
    }
}

impl EntityArgs {
    fn entity(&self) -> QuotaEntity {
        let mut entity = QuotaEntity::default();
        if self.each_user || self.for_user.is_some() {
            entity = entity.of_user(self.for_user.as_deref());
        }
        if self.each_client || self.for_client.is_some() {
            entity = entity.of_client_id(self.for_client.as_deref());
        }
        entity
    }
}

fn list(quotas: &[Quota], out: Output) -> Result<(), Failure> {
    let mut table = Table::new(&["USER", "CLIENT-ID", "QUOTA", "BYTES-PER-SECOND"]);
    let mut all = Vec::new();
    for quota in quotas {
        let entity = quota.entity();
        let [user, client_id] = [entity.user(), entity.client_id()]
            .map(|it| it.map_or("-", |name| name.unwrap_or("(each)")));
        table.row(&[&user, &client_id, &quota.quota_type().key(), &quota.bytes_per_second()]);
        let mut one = json(entity);
        (one["quota"], one["bytes_per_second"]) =
            (quota.quota_type().key().into(), quota.bytes_per_second().into());
        all.push(one);
    }
    out.show(json!({"quotas": all}), &[table])
}

fn json(entity: &QuotaEntity) -> Value {
    json!({
        "user": entity.user().flatten(), "each_user": entity.user() == Some(None),
        "client_id": entity.client_id().flatten(), "each_client": entity.client_id() == Some(None),
    })
}
