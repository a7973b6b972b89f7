//! SaslAuthenticate.

use ottla_network::Outcome;
use ottla_protocol::ErrorCode;
use ottla_protocol::sasl_authenticate::{SaslAuthenticateRequest, SaslAuthenticateResponse};

use crate::api::{Call, Logins};

/// Needs no authorization: it is how a client comes to have any.
pub(in crate::api) async fn handle(
    call: Call<'_, SaslAuthenticateRequest>,
    request: SaslAuthenticateRequest,
    logins: &Logins,
) -> Outcome {
    let refused = |error_code, message: String| SaslAuthenticateResponse {
        error_code,
        error_message: Some(message.into()),
        ..Default::default()
    };
    let Some(login) = call.login().filter(|login| login.is_under_way()) else {
        return call
            .reply(&refused(ErrorCode::ILLEGAL_SASL_STATE, "No login is under way.".into()));
    };
    match logins.step(&call, login, &request.auth_bytes).await {
        Ok(progress) => call.reply(&SaslAuthenticateResponse {
            auth_bytes: progress.message.into(),
            session_lifetime_ms: progress.lifetime.map_or(0, |it| it.as_millis() as i64),
            ..Default::default()
        }),
        Err(failure) => {
            let message = format!("Authentication failed: {}", failure.0);
            call.responder
                .reply_last(&refused(ErrorCode::SASL_AUTHENTICATION_FAILED, message), failure)
        }
    }
}
