use anyhow::Context;
use toolshed_mcp::json::Json;
use toolshed_mcp::text::visible;
use toolshed_registry::model::is_portable_name;

use crate::admin::{Reply, Target, field, refused};
use crate::outcome::Answer;
use crate::terminal::print;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// List the pending requests with their exact arguments, oldest first
    List {
        /// Print a JSON array
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        target: Target,
    },
    /// Approve a pending request, so that its call can run once
    Approve(Choice),
    /// Deny a pending request
    Deny(Choice),
}

#[derive(clap::Args)]
pub(crate) struct Choice {
    /// The request's id
    id: String,
    #[command(flatten)]
    target: Target,
}

impl Command {
    pub(crate) fn run(self) -> anyhow::Result<Answer> {
        match self {
            Self::List { json, target } => list(&target, json),
            Self::Approve(choice) => choice.decide("approve"),
            Self::Deny(choice) => choice.decide("deny"),
        }
    }
}

fn list(target: &Target, as_json: bool) -> anyhow::Result<Answer> {
    let mut requests: Vec<String> = Vec::new();
    for gateway in target.gateways()? {
        let body = match gateway.ask("GET", "approvals", String::new())? {
            Reply::Done(body) => body,
            Reply::Missing(cause) | Reply::Refused(cause) => return Ok(refused(&cause)),
        };
        let listed: Vec<&serde_json::value::RawValue> = serde_json::from_str(&body)?;
        // Gateways that share a Redis list the same requests.
        let mut new: Vec<_> = listed.iter().map(|request| visible(request.get())).collect();
        new.retain(|request| !requests.contains(request));
        requests.extend(new);
    }
    if as_json {
        print(format_args!("[{}]", requests.join(",")))?;
    } else if requests.is_empty() {
        print("No call is waiting.")?;
    } else {
        let described: anyhow::Result<Vec<_>> = requests.iter().map(|r| describe(r)).collect();
        print(described?.join("\n\n"))?;
    }
    Ok(Answer::Yes)
}

fn describe(request: &str) -> anyhow::Result<String> {
    let request = Json::parse(request)?;
    let text = |key| request.get(key).and_then(Json::as_str).map(visible);
    let arguments = request.get("arguments").context("a request has no arguments")?;
    let rows = [
        ("id", text("id")),
        ("tool", text("tool").zip(text("risk")).map(|(tool, risk)| format!("{tool} ({risk})"))),
        ("arguments", Some(arguments.raw.to_owned())),
        ("agent", text("agent")),
        ("user", text("user")),
        ("expires", text("expires_at")),
    ];
    let lines =
        rows.into_iter().filter_map(|(label, value)| Some(format!("{label:<11}{}", value?)));
    Ok(lines.collect::<Vec<_>>().join("\n"))
}

impl Choice {
    fn decide(&self, verb: &str) -> anyhow::Result<Answer> {
        let mut reply = Reply::Missing("that is not a request's id".into());
        for gateway in self.target.gateways()? {
            if is_portable_name(&self.id) && matches!(reply, Reply::Missing(_)) {
                reply =
                    gateway.ask("POST", &format!("approvals/{}/{verb}", self.id), String::new())?;
            }
        }
        reply.report(|body| {
            let [outcome, tool, agent] = ["outcome", "tool", "agent"].map(|key| field(body, key));
            Ok(format!("{} {}: {} for {}", outcome?, self.id, tool?, agent?))
        })
    }
}
