//! rustls configuration, read again when its files are rotated.

use std::sync::{Arc, LazyLock};

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};
use toolshed_config::document::{FilePath, Source};
use toolshed_config::settings::ClientTls;

use crate::reloading::Reloading;
use crate::setup::SetupError;

static SYSTEM_ROOTS: LazyLock<Arc<RootCertStore>> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    Arc::new(roots)
});

pub(crate) struct Tls {
    files: Reloading<Files>,
    protocols: &'static [&'static str],
}

struct Files {
    roots: Option<Arc<RootCertStore>>,
    identity: Option<Arc<rustls::sign::CertifiedKey>>,
}

impl Tls {
    pub(crate) fn new(
        settings: &ClientTls,
        protocols: &'static [&'static str],
    ) -> Result<Self, SetupError> {
        let ClientTls { ca_file, cert_file, key_file } = settings.clone();
        let paths =
            [&ca_file, &cert_file, &key_file].into_iter().flatten().map(|path| path.to_path_buf());
        let files = Reloading::new(paths.collect(), move |sources| {
            let read = |path: &Option<FilePath>| {
                sources.iter().find(|source| Some(&*source.path) == path.as_deref())
            };
            let identity = read(&cert_file).zip(read(&key_file));
            Ok(Files {
                roots: read(&ca_file).map(roots).transpose()?,
                identity: identity.map(|(cert, key)| certified_key(cert, key)).transpose()?,
            })
        })?;
        Ok(Self { files, protocols })
    }

    /// Made for each new connection, so that no session outlives the certificate it began with.
    pub(super) fn config(&self) -> Result<ClientConfig, rustls::Error> {
        let files = self.files.current();
        let builder = ClientConfig::builder_with_provider(
            rustls::crypto::aws_lc_rs::default_provider().into(),
        )
        .with_safe_default_protocol_versions()?
        .with_root_certificates(files.roots.clone().unwrap_or_else(|| SYSTEM_ROOTS.clone()));
        let mut config = match files.identity.clone() {
            Some(key) => builder
                .with_client_cert_resolver(Arc::new(rustls::sign::SingleCertAndKey::from(key))),
            None => builder.with_no_client_auth(),
        };
        config.alpn_protocols =
            self.protocols.iter().map(|name| name.as_bytes().to_vec()).collect();
        Ok(config)
    }
}

fn roots(file: &Source) -> Result<Arc<RootCertStore>, SetupError> {
    let mut roots = RootCertStore::empty();
    for certificate in certificates(file)? {
        roots.add(certificate).map_err(|error| SetupError::unusable(file.path.display(), error))?;
    }
    Ok(Arc::new(roots))
}

fn certified_key(
    cert: &Source,
    key: &Source,
) -> Result<Arc<rustls::sign::CertifiedKey>, SetupError> {
    let unusable =
        |cause: &dyn ToString| SetupError::unusable(key.path.display(), cause.to_string());
    // The library's error could quote a line of the key.
    let private = PrivateKeyDer::from_pem_slice(&key.bytes)
        .map_err(|_| unusable(&"it holds no PEM private key"))?;
    let provider = rustls::crypto::aws_lc_rs::default_provider();
    let pair = rustls::sign::CertifiedKey::from_der(certificates(cert)?, private, &provider);
    pair.map(Arc::new).map_err(|error| unusable(&error))
}

fn certificates(file: &Source) -> Result<Vec<CertificateDer<'static>>, SetupError> {
    let found: Option<Vec<_>> =
        CertificateDer::pem_slice_iter(&file.bytes).map(Result::ok).collect();
    let found = found.filter(|found| !found.is_empty());
    found.ok_or_else(|| SetupError::unusable(file.path.display(), "it holds no PEM certificate"))
}
