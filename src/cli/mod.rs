//! Commands for people. They go through the Kubernetes API, so they work from outside the cluster.

pub mod dead_letters;

use anyhow::Context;
use kube::{Client, Config, config::KubeConfigOptions};

#[derive(clap::Args)]
pub struct Cluster {
    /// The fleet's namespace. Unset, it is the context's.
    #[arg(short, long, global = true)]
    namespace: Option<String>,
    /// The kubeconfig context to use.
    #[arg(long, global = true)]
    context: Option<String>,
}

impl Cluster {
    async fn client(&self) -> anyhow::Result<Client> {
        let mut config = match &self.context {
            None => Config::infer().await.context("finding a cluster")?,
            context => {
                Config::from_kubeconfig(&KubeConfigOptions { context: context.clone(), ..Default::default() }).await?
            }
        };
        config.default_namespace = self.namespace.clone().unwrap_or(config.default_namespace);
        // A replay answers only when it is done.
        config.read_timeout = None;
        Ok(Client::try_from(config)?)
    }
}
