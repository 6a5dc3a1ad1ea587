//! Signature Version 4 for the requests that the proxy has decided to sign.

use std::time::SystemTime;

use aws_sigv4::http_request::{
    PercentEncodingMode, SignableBody, SignableRequest, SigningSettings, UriPathNormalizationMode,
    sign,
};
use aws_sigv4::sign::v4::SigningParams;

use ftl_core::trusted::proxy::{Signer, UnsignedRequest};

use super::{Sdk, credentials_of};

/// The services that sign a path exactly as it is sent. All others normalise the path and
/// percent-encode it a second time.
const S3_SERVICES: [&str; 4] = ["s3", "s3-object-lambda", "s3-outposts", "s3express"];

impl Signer for Sdk {
    fn sign(
        &self,
        request: &UnsignedRequest,
    ) -> Result<Vec<(&'static str, String)>, Box<dyn std::error::Error + Send + Sync>> {
        let identity = match &request.keys {
            Some(keys) => credentials_of(keys).into(),
            None => self.run(self.credentials())?.into(),
        };
        let mut settings = SigningSettings::default();
        if S3_SERVICES.contains(&&*request.service) {
            settings.percent_encoding_mode = PercentEncodingMode::Single;
            settings.uri_path_normalization_mode = UriPathNormalizationMode::Disabled;
        }
        let parameters = SigningParams::builder()
            .identity(&identity)
            .region(&request.region)
            .name(&request.service)
            .time(SystemTime::now())
            .settings(settings)
            .build()?;
        let headers = request
            .headers
            .iter()
            .map(|(name, value)| (name.as_str(), value.as_str()));
        let body = SignableBody::Precomputed(request.payload.clone());
        let signable = SignableRequest::new(&request.method, &request.url, headers, body)?;
        let (instructions, _signature) = sign(signable, &parameters.into())?.into_parts();
        let (headers, _query) = instructions.into_parts();
        Ok(headers
            .iter()
            .map(|header| (header.name(), header.value().into()))
            .collect())
    }
}
