//! These flags say whether a server or a worker encrypts its connections. Without TLS it listens
//! only on loopback, unless `--insecure` is given.

use std::path::PathBuf;

use clap::Args;
use reprise_server::Transport;

#[derive(Args)]
pub struct TransportFlags {
    /// The certificate chain, as PEM. With it, every port takes only TLS
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_certificate: Option<PathBuf>,
    /// That certificate's private key, as PEM
    #[arg(long, value_name = "FILE", requires = "tls_certificate")]
    tls_key: Option<PathBuf>,
    /// Listen beyond loopback without TLS, as behind a proxy that has it
    #[arg(long, conflicts_with = "tls_certificate")]
    insecure: bool,
}

impl From<TransportFlags> for Transport {
    fn from(flags: TransportFlags) -> Self {
        match flags.tls_certificate.zip(flags.tls_key) {
            Some((certificate, key)) => Self::Tls { certificate, key },
            None if flags.insecure => Self::Insecure,
            None => Self::Local,
        }
    }
}
