//! DescribeUserScramCredentials.

use std::collections::BTreeMap;

use ottla_network::Outcome;
use ottla_protocol::describe_user_scram_credentials::{
    CredentialInfo, DescribeUserScramCredentialsRequest as Request,
    DescribeUserScramCredentialsResponse as Response, UserResult,
};
use ottla_protocol::{ErrorCode, Str};

use crate::api::Call;
use crate::partitions::Partitions;
use crate::security::{Operation, Resource};

pub(in crate::api) async fn handle(
    call: Call<'_, Request>,
    request: Request,
    partitions: &Partitions,
) -> Outcome {
    if let Err(error_code) = call.authorize(Operation::Describe, Resource::Cluster) {
        return call.reply(&Response { error_code, ..Default::default() });
    }
    let (image, mut mentions) = (partitions.image(), BTreeMap::<&str, usize>::new());
    request.users.iter().flatten().for_each(|user| *mentions.entry(&user.name).or_default() += 1);
    if mentions.is_empty() {
        mentions.extend(image.users().names().map(|name| (name, 1)));
    }
    let describe = |(name, mentions)| {
        let infos = image.users().credentials(name).map(|it| CredentialInfo {
            mechanism: it.hash as i8,
            iterations: it.iterations.cast_signed(),
        });
        let (user, credential_infos) = (Str::copy_of(name), Vec::from_iter(infos));
        let (error_code, message) = match (mentions, &credential_infos[..]) {
            (2.., _) => (ErrorCode::DUPLICATE_RESOURCE, "The user is named twice."),
            (_, []) => (ErrorCode::RESOURCE_NOT_FOUND, "There is no such user."),
            _ => return UserResult { user, credential_infos, ..Default::default() },
        };
        UserResult { user, error_code, error_message: Some(message.into()), ..Default::default() }
    };
    call.reply(&Response {
        results: mentions.into_iter().map(describe).collect(),
        ..Default::default()
    })
}
