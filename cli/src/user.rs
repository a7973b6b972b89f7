//! `ottla user`.

use std::path::PathBuf;

use serde_json::json;

use crate::credentials::password_in;
use crate::failure::{Exit, Failure};
use crate::output::{Output, Table};
use crate::plan::Consent;
use crate::remote::Remote;

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {
    /// List the users, and the mechanisms with which each can log in
    List,
    /// Create a user, or change their password
    Set {
        name: String,
        /// A file with the password; /dev/stdin will do
        #[arg(long, value_name = "FILE")]
        new_password_file: PathBuf,
    },
    /// Delete a user and close their connections; their ACLs and quotas stay
    Delete {
        name: String,
        #[command(flatten)]
        consent: Consent,
    },
}

pub(crate) async fn run(command: Command, remote: &Remote, out: Output) -> Result<(), Failure> {
    match command {
        Command::List => {
            let (mut table, mut json) = (Table::new(&["USER", "MECHANISMS"]), Vec::new());
            for user in remote.connect().await?.admin().list_users().await? {
                table.row(&[&user.name(), &user.mechanisms().join(",")]);
                json.push(json!({"name": user.name(), "mechanisms": user.mechanisms()}));
            }
            out.show(json!({"users": json}), &[table])
        }
        Command::Set { name, new_password_file } => {
            let password = password_in(&new_password_file)?;
            remote.connect().await?.admin().set_password(&name, password.expose()).await?;
            out.done(json!({"name": name}), format_args!("set the password of {name:?}"))
        }
        Command::Delete { name, consent } => {
            let admin = remote.connect().await?.admin();
            if admin.list_users().await?.iter().all(|user| user.name() != name) {
                return Err(Failure::new(Exit::NotFound, format!("there is no user {name:?}")));
            }
            consent.obtain(out, &format!("delete user {name:?}"), None)?;
            admin.delete_user(&name).await?;
            out.done(json!({"name": name}), format_args!("deleted user {name:?}"))
        }
    }
}
