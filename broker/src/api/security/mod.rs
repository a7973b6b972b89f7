//! Handlers of authentication, users, ACLs and quotas.

pub(super) mod acls;
pub(super) mod alter_client_quotas;
pub(super) mod alter_user_scram_credentials;
pub(super) mod create_acls;
pub(super) mod delete_acls;
pub(super) mod describe_acls;
pub(super) mod describe_client_quotas;
pub(super) mod describe_user_scram_credentials;
pub(super) mod quotas;
pub(super) mod sasl_authenticate;
pub(super) mod sasl_handshake;
