//! The TLS files of a client.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::document::{FilePath, Place};

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ClientTls {
    /// A PEM file of CA certificates to trust instead of the system's root certificates.
    pub ca_file: Option<FilePath>,
    /// A PEM file with the client certificate to present. It requires `key_file`.
    pub cert_file: Option<FilePath>,
    /// A PEM file with the private key of the client certificate.
    pub key_file: Option<FilePath>,
}

impl ClientTls {
    pub fn check(&self, place: &Place) {
        place.complain_if(
            self.cert_file.is_some() != self.key_file.is_some(),
            "`cert_file` and `key_file` go together",
        );
    }
}
