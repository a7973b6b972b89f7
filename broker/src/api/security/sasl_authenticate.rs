//! SaslAuthenticate.

use ottla_network::Outcome;
use ottla_protocol::ErrorCode;
use ottla_protocol::sasl_authenticate::{SaslAuthenticateRequest, SaslAuthenticateResponse};

use crate::api::Call;
use crate::security::SaslAuthenticator;

/// Needs no authorization: it is how a client comes to have any.
pub(in crate::api) async fn handle(
    call: Call<'_, SaslAuthenticateRequest>,
    request: SaslAuthenticateRequest,
    authenticator: &SaslAuthenticator,
) -> Outcome {
    let refused = |error_code, message: String| SaslAuthenticateResponse {
        error_code,
        error_message: Some(message.into()),
        ..Default::default()
    };
    let Some(sasl) = call.sasl().filter(|sasl| sasl.is_in_progress()) else {
        return call.reply(&refused(
            ErrorCode::ILLEGAL_SASL_STATE,
            "No authentication is in progress.".into(),
        ));
    };
    match authenticator.step(&call, sasl, &request.auth_bytes).await {
        Ok(reply) => call.reply(&SaslAuthenticateResponse {
            auth_bytes: reply.message.into(),
            session_lifetime_ms: reply.lifetime.map_or(0, |it| it.as_millis() as i64),
            ..Default::default()
        }),
        Err(failure) => {
            let message = format!("Authentication failed: {}", failure.cause);
            call.responder
                .reply_last(&refused(ErrorCode::SASL_AUTHENTICATION_FAILED, message), failure)
        }
    }
}
