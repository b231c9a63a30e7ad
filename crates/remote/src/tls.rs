use std::sync::Arc;

use rustls::crypto::CryptoProvider;

#[allow(
    deprecated,
    reason = "it lacks post-quantum key exchange, but the gRPC client is built on it too"
)]
pub fn cryptography() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

/// For a client that takes only the process's default. One that is set already stays.
pub fn set_default() {
    let _ = Arc::unwrap_or_clone(cryptography()).install_default();
}
