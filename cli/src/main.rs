//! The `toolshed` command.

mod admin;
mod commands;
mod config_flag;
mod envoy;
mod file;
mod local_key;
mod logging;
mod outcome;
mod profile;
mod runtime;
mod terminal;

use std::process::ExitCode;

use clap::{Parser, Subcommand};
use outcome::Answer;
use toolshed_mcp::text::visible;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A policy-aware MCP gateway for Envoy.
///
/// Exit codes: 0 success, 1 a negative answer (denied, missing, drifted, invalid), 2 could not run.
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Write a working configuration for development
    Init(commands::init::Args),
    /// Run Envoy and the dispatcher until SIGTERM, and print `ready URL` once every worker is
    /// serving
    Up(commands::up::Args),
    /// Print a bearer token for `identity.mode = "local"`
    Token(commands::token::Args),
    /// Report every error in the settings and the registry, without reading the variables, keys or
    /// certificates that they name
    Validate(commands::validate::Args),
    /// Evaluate a call offline, and show the grant or rule that decides it
    Explain(commands::explain::Args),
    /// List, approve and deny calls that are held for approval
    #[command(subcommand)]
    Approvals(commands::approvals::Command),
    /// Store or revoke your personal credential for a provider
    #[command(subcommand)]
    Credentials(commands::credentials::Command),
    /// Print a link that signs you in to the console
    Console(commands::console::Args),
    /// Import, grant and compare providers' tools
    #[command(subcommand)]
    Registry(commands::registry::Command),
    /// Print the JSON Schema of a file format, for editors
    Schema(commands::schema::Args),
    /// Print a shell's completion script
    Completions(commands::completions::Args),
    /// Run only the dispatcher, for use with your own Envoy, and print `ready ADDRESS` once it is
    /// serving
    Dispatcher(commands::dispatcher::Args),
    /// Write the filter module, and print an Envoy configuration that loads it
    EnvoyConfig(commands::envoy_config::Args),
    /// Wait for an Envoy to finish its calls, before it is stopped
    EnvoyDrain(commands::envoy_drain::Args),
    /// Run an agent behind a local proxy that enforces a profile
    Run(commands::run::Args),
    /// Show and change which tools a profile allows
    #[command(subcommand)]
    Mcp(commands::mcp::Command),
    /// Allow a repository's profile to use credentials, until its content changes
    Trust(commands::trust::Args),
    /// Store the URL and token of a deployed gateway, for `--remote`
    Login(commands::login::Args),
    /// Delete the stored URL and token
    Logout,
    #[command(hide = true)]
    ExecChild(envoy::lifetime::Args),
}

fn main() -> ExitCode {
    let command = Cli::parse().command;
    let _flush_guard = init_logging(&command);
    let answer = match command {
        Command::Init(args) => args.run(),
        Command::Up(args) => args.run(),
        Command::Token(args) => args.run(),
        Command::Validate(args) => args.run(),
        Command::Explain(args) => args.run(),
        Command::Approvals(command) => command.run(),
        Command::Credentials(command) => command.run(),
        Command::Console(args) => args.run(),
        Command::Registry(command) => command.run(),
        Command::Schema(args) => args.run(),
        Command::Completions(args) => args.run(),
        Command::Dispatcher(args) => args.run(),
        Command::EnvoyConfig(args) => args.run(),
        Command::EnvoyDrain(args) => args.run(),
        Command::Run(args) => args.run(),
        Command::Mcp(command) => command.run(),
        Command::Trust(args) => args.run(),
        Command::Login(args) => args.run(),
        Command::Logout => commands::login::log_out(),
        Command::ExecChild(args) => args.run(),
    };
    match answer {
        Ok(Answer::Yes) => ExitCode::SUCCESS,
        Ok(Answer::No) => ExitCode::from(1),
        Ok(Answer::Status(code)) => ExitCode::from(code),
        Err(error) => {
            for line in format!("{error:#}").lines() {
                logging::write_line(format!("error: {}\n", visible(line)).as_bytes());
            }
            ExitCode::from(if error.is::<outcome::Refused>() { 1 } else { 2 })
        }
    }
}

fn init_logging(command: &Command) -> Option<logging::FlushGuard> {
    match command {
        Command::Up(_) | Command::Dispatcher(_) => return Some(logging::init_non_blocking()),
        // The terminal is the agent's.
        Command::Run(_) => {}
        _ => logging::init_blocking(),
    }
    None
}
