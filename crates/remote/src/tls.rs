//! Reprise's own clients share this set-up of TLS.

use std::sync::Arc;

use reprise_model::{Error, Result};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::CertificateDer;
use rustls::{ClientConfig, RootCertStore};

#[allow(
    deprecated,
    reason = "it lacks post-quantum key exchange, but the gRPC client is built on it too"
)]
fn cryptography() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

/// Sets the process's default cryptography, for a client that takes no other. A default that is set
/// already stays.
pub(crate) fn set_default() {
    let _ = Arc::unwrap_or_clone(cryptography()).install_default();
}

pub fn system_roots() -> Vec<CertificateDer<'static>> {
    rustls_native_certs::load_native_certs().certs
}

pub fn trusting(roots: Vec<CertificateDer<'static>>) -> Result<ClientConfig> {
    let mut trusted = RootCertStore::empty();
    trusted.add_parsable_certificates(roots);
    Ok(ClientConfig::builder_with_provider(cryptography())
        .with_safe_default_protocol_versions()
        .map_err(Error::bug)?
        .with_root_certificates(trusted)
        .with_no_client_auth())
}
