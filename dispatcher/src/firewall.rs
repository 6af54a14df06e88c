//! Showing a scrubbed result to the firewall before it is released.

use http::{HeaderValue, Request, Uri, header};
use secrecy::ExposeSecret;
use toolshed_config::settings::FirewallSettings;
use toolshed_config::settings::egress::Route;
use toolshed_policy::inspect::{Action, Answer, Direction, Firewall, MAX_ANSWER_BYTES, Verdict};

use crate::net::{self, Fault, HttpClient};
use crate::setup::{self, SetupError};
use crate::throttle::Throttle;

pub(crate) struct Inspector {
    pub(crate) contract: Firewall,
    client: HttpClient,
    uri: Uri,
    authorization: Option<HeaderValue>,
    warnings: Throttle,
}

impl Inspector {
    pub(crate) fn new(settings: &FirewallSettings) -> Result<Option<Self>, SetupError> {
        let Some((contract, url)) = Firewall::from_settings(settings).zip(settings.url.as_ref())
        else {
            return Ok(None);
        };
        let bearer = |name: &str| {
            net::secret_header(name, &format!("Bearer {}", setup::secret(name)?.expose_secret()))
        };
        Ok(Some(Self {
            client: HttpClient::new(Route::DIRECT, &settings.tls, contract.timeout.duration())?,
            uri: net::uri(url)?,
            authorization: settings.token_env.as_deref().map(bearer).transpose()?,
            warnings: Throttle::default(),
            contract,
        }))
    }

    pub(crate) async fn inspect(&self, action: Action<'_>, result: &str) -> Verdict {
        let body = self.contract.request(Direction::Egress, action, result);
        let answer = net::within(self.contract.timeout.duration(), self.ask(body)).await;
        let verdict = self.contract.verdict(answer.as_ref().ok());
        if verdict == Verdict::Unavailable
            && let Some(suppressed) = self.warnings.pass()
        {
            let fault = match answer {
                Ok(Answer { status: 200, .. }) => Fault::Malformed("it has no verdict"),
                Ok(Answer { status, .. }) => Fault::Status(status),
                Err(fault) => fault,
            };
            tracing::warn!(event_id = action.event_id, suppressed, "firewall: {fault}");
        }
        verdict
    }

    async fn ask(&self, body: String) -> Result<Answer, Fault> {
        let mut request = Request::post(&self.uri).header(header::CONTENT_TYPE, net::JSON);
        if let Some(authorization) = &self.authorization {
            request = request.header(header::AUTHORIZATION, authorization);
        }
        let response = self.client.send(request, body).await?;
        let status = response.status().as_u16();
        Ok(Answer { status, body: net::read(response, MAX_ANSWER_BYTES).await?.into() })
    }
}
