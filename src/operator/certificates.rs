//! The Request API's certificate: the operator's own, or one from a folder.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use axum_server::tls_rustls::RustlsConfig;
use jiff::{SignedDuration, Timestamp, tz::TimeZone};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::sync::watch;

use super::Settings;
use super::secrets::State;

const LIFE: SignedDuration = SignedDuration::from_hours(10 * 365 * 24);
/// For clients whose clocks are behind.
const BACKDATING: SignedDuration = SignedDuration::from_hours(48);
const FOLDER_POLL: Duration = Duration::from_secs(2);

/// As PEM.
#[derive(Clone, PartialEq, Eq)]
pub struct Authority {
    pub certificate: String,
    pub key: String,
}

fn params(name: String) -> CertificateParams {
    let day = |time: Timestamp| {
        let date = time.to_zoned(TimeZone::UTC).date();
        rcgen::date_time_ymd(date.year().into(), date.month().unsigned_abs(), date.day().unsigned_abs())
    };
    let mut params = CertificateParams::default();
    (params.not_before, params.not_after) = (day(Timestamp::now() - BACKDATING), day(Timestamp::now() + LIFE));
    params.distinguished_name.push(DnType::CommonName, name);
    params
}

impl Authority {
    /// The name follows from the key, so that two authorities in one bundle are told apart.
    fn params(key: &KeyPair) -> CertificateParams {
        let mut params = params(format!("Holdfast {}", data_encoding::HEXLOWER.encode(&key.public_key_raw()[..12])));
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        params
    }

    pub fn generate() -> Self {
        let key = KeyPair::generate().expect("the kernel has randomness");
        let certificate = Self::params(&key).self_signed(&key).expect("the parameters are fixed");
        Self { certificate: certificate.pem(), key: key.serialize_pem() }
    }

    pub fn read(certificate: &str, key: &str) -> Option<Self> {
        (KeyPair::from_pem(key).is_ok() && CertificateDer::from_pem_slice(certificate.as_bytes()).is_ok())
            .then(|| Self { certificate: certificate.into(), key: key.into() })
    }
}

/// As PEM.
#[derive(PartialEq, Eq)]
struct Identity {
    chain: String,
    key: String,
    authorities: String,
}

impl Identity {
    fn issue(state: &State, url: &url::Url) -> Result<Self> {
        let (authority_key, key) = (KeyPair::from_pem(&state.authority.key)?, KeyPair::generate()?);
        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        let mut leaf = params("Holdfast".into());
        leaf.subject_alt_names = CertificateParams::new([host.to_owned()])?.subject_alt_names;
        leaf.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        leaf.use_authority_key_identifier_extension = true;
        let chain = leaf.signed_by(&key, &Issuer::new(Authority::params(&authority_key), authority_key))?.pem();
        let authorities = [&*state.authority.certificate, &state.next_authority.certificate].concat();
        Ok(Self { chain, key: key.serialize_pem(), authorities })
    }

    fn read(folder: &Path) -> Result<Self> {
        let read = |name| {
            std::fs::read_to_string(folder.join(name)).with_context(|| format!("cannot read {name} in {folder:?}"))
        };
        Ok(Self { chain: read("tls.crt")?, key: read("tls.key")?, authorities: read("ca.crt")? })
    }

    fn config(&self) -> Result<Arc<rustls::ServerConfig>> {
        let chain =
            CertificateDer::pem_slice_iter(self.chain.as_bytes()).collect::<Result<_, _>>().context("tls.crt")?;
        let key = PrivateKeyDer::from_pem_slice(self.key.as_bytes()).context("tls.key")?;
        let builder = rustls::ServerConfig::builder_with_provider(crate::use_ring());
        let builder = builder.with_safe_default_protocol_versions()?;
        let config = builder.with_no_client_auth().with_single_cert(chain, key);
        let mut config = config.context("tls.crt and tls.key do not go together")?;
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        Ok(Arc::new(config))
    }
}

pub struct Tls {
    pub config: RustlsConfig,
    pub authorities: watch::Receiver<String>,
}

/// Follows each rotation. One that cannot be used leaves the last certificate in place.
pub fn keep(settings: &Settings, mut state: watch::Receiver<State>) -> Result<Tls> {
    let (folder, url) = (settings.tls_dir.clone(), settings.url.clone());
    let is_own = folder.is_none();
    let load = move |state: &mut watch::Receiver<State>| match &folder {
        Some(folder) => Identity::read(folder),
        None => Identity::issue(&state.borrow_and_update(), &url),
    };
    let mut identity = load(&mut state)?;
    let config = RustlsConfig::from_config(identity.config()?);
    let (sender, authorities) = watch::channel(identity.authorities.clone());
    let served = config.clone();
    tokio::spawn(async move {
        loop {
            if is_own {
                _ = state.changed().await
            } else {
                tokio::time::sleep(FOLDER_POLL).await
            }
            let reloaded = load(&mut state).and_then(|latest| {
                if latest != identity {
                    served.reload_from_config(latest.config()?);
                    sender.send_replace(latest.authorities.clone());
                    identity = latest;
                }
                Ok(())
            });
            if let Err(error) = reloaded {
                tracing::error!(error = format!("{error:#}"), "cannot load the new certificate");
            }
        }
    });
    Ok(Tls { config, authorities })
}
