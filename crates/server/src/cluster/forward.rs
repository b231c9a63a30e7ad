//! Passes a request on to the writer, with its client's own token.

use axum::body::to_bytes;
use axum::extract::Request;
use axum::http::header::{
    AUTHORIZATION, CONNECTION, CONTENT_TYPE, EXPECT, HOST, ORIGIN, TRANSFER_ENCODING, UPGRADE,
};
use axum::http::{HeaderValue, StatusCode};
use axum::response::Response;
use reprise_model::{Error, ErrorKind, Result, limits};
use serde_json::{Map, Value as Json};

use super::{Cluster, Writer};

/// This header keeps two servers that each take the other for the writer from passing a request to
/// and fro.
const FORWARDED: &str = "reprise-forwarded";

impl Cluster {
    pub(super) async fn forward(
        &self,
        mut request: Request,
        url: &str,
        epoch: u64,
    ) -> Result<Response> {
        let headers = request.headers_mut();
        if headers.insert(FORWARDED, HeaderValue::from_static("1")).is_some() {
            return Err(Error::unavailable("the writer is changing. Try again"));
        }
        // This server has checked the host and the origin. The other headers belong to the client's
        // connection.
        for name in [HOST, ORIGIN, CONNECTION, EXPECT, TRANSFER_ENCODING, UPGRADE] {
            headers.remove(name);
        }
        tokio::select! {
            biased;
            answer = self.peers.call(url, request) => answer.map_err(|it| match it.is_unsent {
                true => it.error,
                false => it.error.with_unknown_outcome(),
            }),
            () = self.until(|known| known.epoch != epoch) => {
                Err(Error::unavailable(format!("the writer {url} was replaced before it answered")).with_unknown_outcome())
            }
        }
    }

    /// Has the writer run a statement, and returns what it reports. It gives none if this server is
    /// the writer. `choices` are the parameters of `/v1/sql`.
    pub async fn forward_sql(
        &self,
        sql: &str,
        secret: Option<&str>,
        choices: &[(&str, Option<String>)],
    ) -> Result<Option<Vec<String>>> {
        let known = self.find_writer().await?;
        let Writer::There(url) = &known.writer else { return Ok(None) };
        let given = choices.iter().filter_map(|(name, value)| Some((name, value.as_ref()?)));
        let query =
            url::form_urlencoded::Serializer::new(String::new()).extend_pairs(given).finish();
        let mut request =
            Request::post(format!("/v1/sql?{query}")).header(CONTENT_TYPE, "application/json");
        if let Some(secret) = secret {
            request = request.header(AUTHORIZATION, format!("Bearer {secret}"));
        }
        let request =
            request.body(serde_json::json!({"sql": sql}).to_string().into()).map_err(Error::bug)?;
        let response = self.forward(request, url, known.epoch).await?;
        let status = response.status();
        let body = to_bytes(response.into_body(), limits::REQUEST_BYTES).await;
        let body = body.map_err(|error| Error::unavailable(error).with_unknown_outcome())?;
        let answer: Json = serde_json::from_slice(&body).map_err(Error::bug)?;
        if !status.is_success() {
            return Err(Error::new(kind_of(status), answer["detail"].as_str().unwrap_or_default()));
        }
        self.catch_up().await?;
        let list = |value: &Json| value.as_array().cloned().unwrap_or_default();
        let text = |value: &Json| value.as_str().unwrap_or_default().to_owned();
        let names = list(&answer["columns"]).into_iter().map(|column| text(&column["name"]));
        let row: Map<String, Json> = names.zip(list(&answer["rows"][0])).collect();
        let report = (!row.is_empty()).then(|| Json::Object(row).to_string());
        Ok(Some(list(&answer["notices"]).iter().map(text).chain(report).collect()))
    }
}

fn kind_of(status: StatusCode) -> ErrorKind {
    match status {
        StatusCode::BAD_REQUEST => ErrorKind::InvalidInput,
        StatusCode::NOT_FOUND => ErrorKind::NotFound,
        StatusCode::CONFLICT => ErrorKind::Conflict,
        StatusCode::UNAUTHORIZED => ErrorKind::Unauthenticated,
        StatusCode::FORBIDDEN => ErrorKind::Forbidden,
        StatusCode::PAYLOAD_TOO_LARGE => ErrorKind::TooLarge,
        StatusCode::SERVICE_UNAVAILABLE => ErrorKind::Unavailable,
        _ => ErrorKind::OutcomeUnknown,
    }
}
