//! SaslHandshake, which begins an authentication or a re-authentication (KIP-368).

use ottla_network::Outcome;
use ottla_protocol::ErrorCode;
use ottla_protocol::sasl_handshake::{SaslHandshakeRequest, SaslHandshakeResponse};
use ottla_sasl::Mechanism;

use crate::api::Call;

/// Needs no authorization: it is how a client comes to have any.
pub(in crate::api) async fn handle(
    call: Call<'_, SaslHandshakeRequest>,
    request: SaslHandshakeRequest,
) -> Outcome {
    let Some(sasl) = call.sasl() else {
        let error_code = ErrorCode::ILLEGAL_SASL_STATE;
        return call.reply(&SaslHandshakeResponse { error_code, mechanisms: Vec::new() });
    };
    let offered = &sasl.settings.mechanisms;
    let mechanisms = offered.iter().map(|mechanism| mechanism.name().into()).collect();
    match Mechanism::named(&request.mechanism).filter(|chosen| offered.contains(chosen)) {
        Some(chosen) => {
            sasl.begin(chosen, call.version() == 0);
            call.reply(&SaslHandshakeResponse { error_code: ErrorCode::NONE, mechanisms })
        }
        None => call.responder.reply_last(
            &SaslHandshakeResponse {
                error_code: ErrorCode::UNSUPPORTED_SASL_MECHANISM,
                mechanisms,
            },
            "it asked for a mechanism that is not among sasl.enabled.mechanisms",
        ),
    }
}
