use anyhow::ensure;
use dialoguer::{MultiSelect, Select};
use serde_json::json;
use toolshed_agent_proxy::profile::{Profile, Server};
use toolshed_config::document::Source;
use toolshed_mcp::text::visible;
use toolshed_policy::narrowing::{ANY_TOOL, Basis};

use super::{Answer, Common, LoadedProfile, RemoteFlag, allowlist, list};
use crate::outcome::Refused;
use crate::profile::{self, Scope, trust};
use crate::{file, terminal};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    common: Common,
    #[command(flatten)]
    scripted: Scripted,
}

#[derive(clap::Args)]
#[group(multiple = false)]
struct Scripted {
    /// Allow exactly these tools, without asking; may be repeated
    #[arg(long, value_name = "TOOLS", value_delimiter = ',', value_parser = clap::builder::NonEmptyStringValueParser::new())]
    allow: Vec<String>,
    /// Allow every tool that the server lists, now or later, without asking
    #[arg(long)]
    allow_all: bool,
    /// Allow nothing, without asking
    #[arg(long)]
    allow_none: bool,
}

impl Args {
    pub(super) fn run(self) -> anyhow::Result<Answer> {
        profile::refuse_inside_a_run()?;
        let loaded = self.common.choice.load()?;
        if loaded.scope == Scope::Global {
            let advice = format!("to change it, give --policy-file {}", loaded.shown_path());
            return Err(
                Refused(format!("this profile is shared by all your projects; {advice}")).into()
            );
        }
        let server = loaded.server(self.common.server.as_deref())?;
        let chosen = match self.scripted {
            Scripted { allow_all: true, .. } => vec![ANY_TOOL.to_owned()],
            Scripted { allow, allow_none, .. } if allow_none || !allow.is_empty() => allow,
            _ => ask(&loaded, server)?
                .ok_or_else(|| Refused("cancelled; nothing was changed".into()))?,
        };
        let saved = save(&loaded.source, &server.name, &chosen)?;
        let allowed =
            saved.servers.get(&server.name).map(|it| it.tools.allow.clone()).unwrap_or_default();
        let line = format!("{}: allow_tools = [{}]", server.name, allowed.join(", "));
        self.common.report(&json!({ "server": server.name, "allow_tools": allowed }), [line])?;
        Ok(Answer::Yes)
    }
}

/// `None` if the user backs out.
fn ask(loaded: &LoadedProfile, server: &Server) -> anyhow::Result<Option<Vec<String>>> {
    ensure!(
        terminal::is_interactive(),
        "there is no terminal to ask in; give --allow, --allow-all or --allow-none"
    );
    let mut tools =
        list(loaded, &[server], &RemoteFlag { remote: false })?.pop().unwrap_or_default();
    // A tool that is named `*` must not stand for all of them.
    tools.retain(|tool| !tool.name.contains(ANY_TOOL));
    tools.retain(|tool| server.tools.verdict(&tool.name).decided_by != Basis::DenyTools);
    let ways = ["Choose tools", "Allow all, including tools added later"];
    let question = format!("Which tools of `{}` may run?", server.name);
    match Select::new().with_prompt(question).items(ways).default(0).interact_opt()? {
        None => return Ok(None),
        Some(0) => ensure!(!tools.is_empty(), "the server lists no tool beyond `deny_tools`"),
        Some(_) => return Ok(Some(vec![ANY_TOOL.to_owned()])),
    }
    let items = tools.iter().map(|tool| {
        (
            visible(&format!("{}  {}", tool.name, tool.summary())),
            server.tools.verdict(&tool.name).allowed,
        )
    });
    let menu =
        MultiSelect::new().with_prompt("Space toggles, Enter saves, Esc cancels").report(false);
    let picked = menu.items_checked(items).interact_opt()?;
    let name = |position| Some(tools.get::<usize>(position)?.name.clone());
    Ok(picked.map(|positions| positions.into_iter().filter_map(name).collect()))
}

fn save(source: &Source, server: &str, tools: &[String]) -> anyhow::Result<Profile> {
    let text = allowlist::rewrite(str::from_utf8(&source.bytes)?, server, tools)?;
    let changed = Source { path: source.path.clone(), bytes: text.into() };
    let profile = Profile::load(&changed)?;
    file::save(&changed, Some(source))?;
    // The user made this one change, and vouched for the rest.
    if trust::is_trusted(source)? {
        trust::grant(&changed)?;
    }
    Ok(profile)
}
