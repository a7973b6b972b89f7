//! `ottla user`.

use std::path::PathBuf;

use serde_json::json;

use crate::confirm::Confirmation;
use crate::connection::ConnectionArgs;
use crate::credentials::password_in;
use crate::failure::{Exit, Failure};
use crate::output::{Output, Table};

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {
    /// List the users, and the mechanisms with which each can authenticate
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
        confirmation: Confirmation,
    },
}

pub(crate) async fn run(
    command: Command,
    connection: &ConnectionArgs,
    out: Output,
) -> Result<(), Failure> {
    match command {
        Command::List => {
            let mut table = Table::new(&["USER", "MECHANISMS"]);
            let mut json = Vec::new();
            for user in connection.connect().await?.admin().list_users().await? {
                table.row(&[&user.name(), &user.mechanisms().join(",")]);
                json.push(json!({"name": user.name(), "mechanisms": user.mechanisms()}));
            }
            out.show(json!({"users": json}), &[table])
        }
        Command::Set { name, new_password_file } => {
            let password = password_in(&new_password_file)?;
            connection.connect().await?.admin().set_password(&name, password.expose()).await?;
            out.done(json!({"name": name}), format_args!("set the password of {name:?}"))
        }
        Command::Delete { name, confirmation } => {
            let admin = connection.connect().await?.admin();
            if admin.list_users().await?.iter().all(|user| user.name() != name) {
                return Err(Failure::new(Exit::NotFound, format!("there is no user {name:?}")));
            }
            confirmation.ask(out, &format!("delete user {name:?}"), None)?;
            admin.delete_user(&name).await?;
            out.done(json!({"name": name}), format_args!("deleted user {name:?}"))
        }
    }
}
