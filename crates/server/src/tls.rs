//! Decides whether connections are encrypted, and loads the certificate. Tokens travel with
//! requests, so a server without TLS stays on loopback unless it is told otherwise.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use reprise_model::{Error, Result};
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

pub enum Transport {
    /// Connections use TLS, with the certificate chain and the key in these PEM files.
    Tls { certificate: PathBuf, key: PathBuf },
    /// There is no TLS, and so the server listens only on loopback.
    Local,
    /// There is no TLS at any address, as suits a server behind a proxy that has it.
    Insecure,
}

impl Transport {
    pub(crate) fn check(&self, address: SocketAddr) -> Result<()> {
        if matches!(self, Self::Local) && !address.ip().is_loopback() {
            return Err(Error::invalid(format!(
                "{address} can be reached from other machines, so it needs --tls-certificate and --tls-key. \
                 To send tokens and events in the clear, give --insecure"
            )));
        }
        Ok(())
    }

    pub(crate) fn tls(&self, protocols: &[&str]) -> Result<Option<Arc<ServerConfig>>> {
        let Self::Tls { certificate, key } = self else { return Ok(None) };
        load(certificate, key, protocols).map(Some)
    }
}

fn load(certificate: &Path, key: &Path, protocols: &[&str]) -> Result<Arc<ServerConfig>> {
    let unreadable = |path: &Path, error| {
        Error::invalid(format!("cannot read {} as PEM: {error}", path.display()))
    };
    let chain = CertificateDer::pem_file_iter(certificate)
        .and_then(Iterator::collect)
        .map_err(|error| unreadable(certificate, error))?;
    let private_key = PrivateKeyDer::from_pem_file(key).map_err(|error| unreadable(key, error))?;
    #[allow(
        deprecated,
        reason = "it lacks post-quantum key exchange, but the gRPC client is built on it too"
    )]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let mut config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, private_key))
        .map_err(|error| {
            Error::invalid(format!(
                "cannot use {} with {}: {error}",
                certificate.display(),
                key.display()
            ))
        })?;
    config.alpn_protocols = protocols.iter().map(|name| name.as_bytes().to_vec()).collect();
    Ok(Arc::new(config))
}
