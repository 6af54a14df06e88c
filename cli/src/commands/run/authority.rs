//! The certificate authority of one run. Its key never leaves our memory.

use std::collections::BTreeSet;
use std::path::PathBuf;

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose,
};
use time::{Duration, OffsetDateTime};
use toolshed_agent_proxy::proxy::CertificateOrders;
use toolshed_dispatcher::store::state_dir;
use toolshed_policy::narrowing::HostPattern;

use crate::envoy::{self, Admin};

/// Longer than a run, and short enough for every platform's limit on a certificate's life.
const LIFETIME: Duration = Duration::days(365);
/// Clients limit a certificate's size.
const MAX_ADDED_NAMES: usize = 100;
const RELOAD_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(5);

pub(super) struct Authority {
    root: CertifiedIssuer<'static, KeyPair>,
    hosts: Vec<String>,
    /// A certificate's `*` stands for one label and a profile's for any number, so deeper names
    /// are added as the agent comes to them. The oldest is first.
    added: Vec<String>,
    /// Envoy watches this for the certificate that it presents.
    pub(super) leaf_file: PathBuf,
}

impl Authority {
    pub(super) fn new(hosts: &BTreeSet<HostPattern>, leaf_file: PathBuf) -> anyhow::Result<Self> {
        let mut root = params("Toolshed run", Vec::new())?;
        root.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        root.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let root = CertifiedIssuer::self_signed(root, KeyPair::generate()?)?;
        let hosts = hosts.iter().map(|host| host.to_string()).collect();
        let authority = Self { root, hosts, added: Vec::new(), leaf_file };
        authority.issue().map(|()| authority)
    }

    pub(super) fn certificate(&self) -> String {
        self.root.pem()
    }

    pub(super) async fn serve(mut self, mut orders: CertificateOrders, admin: Admin) {
        while let Some((host, _done)) = orders.recv().await {
            if self.covers(&host) {
                continue;
            }
            self.added.drain(..self.added.len().saturating_sub(MAX_ADDED_NAMES));
            self.added.push(host.clone());
            // Should this fail, the agent rejects the certificate that it is shown, and says why.
            if self.issue().is_ok() {
                let _ = tokio::time::timeout(RELOAD_TIMEOUT, admin.presents(&host)).await;
            }
        }
    }

    fn covers(&self, host: &str) -> bool {
        let wildcard = host.split_once('.').map(|(_, parent)| format!("*.{parent}"));
        // Clients ignore a wildcard for a whole top-level domain.
        let wildcard = wildcard.filter(|wildcard| wildcard.matches('.').count() > 1);
        let mut names = self.hosts.iter().chain(&self.added);
        names.any(|name| name == host || Some(name) == wildcard.as_ref())
    }

    fn issue(&self) -> anyhow::Result<()> {
        let mut leaf = params("Toolshed proxy", [&self.hosts[..], &self.added].concat())?;
        leaf.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        // Python verifies strictly, and wants this.
        leaf.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate()?;
        let secret =
            envoy::leaf_secret(&leaf.signed_by(&key, &self.root)?.pem(), &key.serialize_pem());
        Ok(state_dir::replace(&self.leaf_file, secret.to_string().as_bytes())?)
    }
}

fn params(name: &str, hosts: Vec<String>) -> anyhow::Result<CertificateParams> {
    let (mut params, now) = (CertificateParams::new(hosts)?, OffsetDateTime::now_utc());
    params.distinguished_name.push(DnType::CommonName, name);
    (params.not_before, params.not_after) = (now - Duration::HOUR, now + LIFETIME);
    Ok(params)
}
