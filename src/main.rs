use std::path::PathBuf;

use clap::Parser;
use tenantry::{api, cli, demo, gateway, ingest, operator, store, telemetry, upkeep};

/// Multi-tenant analytics on PostgreSQL, run by a Kubernetes operator.
#[derive(Parser)]
#[command(version)]
enum Command {
    /// Runs the operator.
    Operator(operator::Options),
    /// Runs one ingest worker. The operator starts these.
    Ingest(ingest::Options),
    /// Runs a query gateway. The operator starts these.
    Gateway(gateway::Options),
    /// Runs a fleet's upkeep. The operator starts it.
    Upkeep(upkeep::Options),
    /// Lists or replays the events that a pipeline couldn't store as rows.
    DeadLetters(cli::dead_letters::Options),
    /// Plays the demo. `make demo` runs it in a pod.
    #[command(hide = true)]
    Demo(demo::Options),
    /// Writes the CustomResourceDefinitions into each folder.
    Crds {
        #[arg(required = true)]
        folders: Vec<PathBuf>,
    },
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    store::tls::install_provider();
    match Command::parse() {
        Command::Operator(options) => {
            telemetry::start_logging();
            operator::run(options).await
        }
        Command::Ingest(options) => {
            telemetry::start_logging();
            ingest::run(options).await
        }
        Command::Upkeep(options) => {
            telemetry::start_logging();
            upkeep::run(options).await
        }
        Command::Gateway(options) => {
            telemetry::start_logging();
            gateway::run(options).await
        }
        Command::DeadLetters(options) => cli::dead_letters::run(options).await,
        Command::Demo(options) => demo::run(options).await,
        Command::Crds { folders } => {
            for (name, yaml) in api::crds::files()? {
                folders.iter().try_for_each(|folder| std::fs::write(folder.join(&name), &yaml))?;
            }
            Ok(())
        }
    }
}
