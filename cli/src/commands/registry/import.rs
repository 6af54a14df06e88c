use std::path::{self, Path, PathBuf};

use anyhow::{Context, ensure};
use serde_json::json;
use toolshed_config::document::{Endpoint, EnvName};
use toolshed_import::draft::{Plan, Skipped};
use toolshed_import::edit;
use toolshed_import::openapi::Document;
use toolshed_mcp::json::{Json, ObjectWriter};
use toolshed_mcp::text::excerpt;
use toolshed_registry::model::is_portable_name;
use toolshed_registry::upstream_tool::Offer;

use super::files::Files;
use super::{offers, parse_openapi, read_openapi, say_flags, say_json, unknown};
use crate::config_flag::ConfigFile;
use crate::outcome::Answer;
use crate::terminal::say;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    config: ConfigFile,
    /// The provider's name. If the registry already declares it, its entry is used to connect
    #[arg(value_parser = portable_name)]
    provider: String,
    /// An OpenAPI 3.0 or 3.1 document, in JSON or YAML
    #[arg(long, value_name = "FILE")]
    openapi: Option<PathBuf>,
    /// Draft only the tool that has this name or `operationId` at the provider; may be repeated
    #[arg(long = "tool", value_name = "NAME")]
    tools: Vec<String>,
    /// A prefix for the name of each drafted tool
    #[arg(long, value_parser = portable_name)]
    prefix: Option<String>,
    /// Show what would be drafted, and write nothing
    #[arg(long)]
    dry_run: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    new: NewProvider,
}

#[derive(clap::Args, Default, PartialEq)]
#[command(next_help_heading = "A new provider")]
struct NewProvider {
    /// The MCP server's URL or, with --openapi, the API's base URL. The latter defaults to the
    /// document's first server, unless a credential or --internal is given
    #[arg(long)]
    url: Option<String>,
    /// Set the new provider's `network_scope` to `internal` instead of `external`
    #[arg(long)]
    internal: bool,
    /// The environment variable that holds the new provider's credential
    #[arg(long, value_name = "VARIABLE")]
    auth_env: Option<String>,
    /// The credential's header [default: Authorization]
    #[arg(long, value_name = "NAME", requires = "auth_env")]
    auth_header: Option<String>,
    /// The template of the credential's header, such as "Token {value}"
    #[arg(long, value_name = "TEXT", requires = "auth_env")]
    auth_template: Option<String>,
    /// A fixed header that is not secret; may be repeated
    #[arg(long = "header", value_name = "NAME=VALUE")]
    headers: Vec<String>,
    /// A PEM file of CA certificates to trust instead of the system's root certificates
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,
}

#[derive(serde::Serialize)]
struct Outcome<'a> {
    file: Option<&'a Path>,
    #[serde(flatten)]
    plan: &'a Plan<'a>,
}

impl Args {
    pub(super) fn run(self) -> anyhow::Result<Answer> {
        let source = read_openapi(self.openapi.as_deref())?;
        let document = parse_openapi(source.as_ref())?;
        let mut files = Files::open(&self.config.path)?;
        self.declare(&mut files, document.as_ref())?;
        let registry = files.registry()?;
        let provider =
            registry.providers.get(&self.provider).context("the provider was not declared")?;
        let offers = self.chosen(offers(provider, &files.settings, document.as_ref())?)?;
        let plan = Plan::new(
            &registry,
            &self.provider,
            self.prefix.as_deref().unwrap_or_default(),
            &offers,
        );

        let file = files.declaring("providers", &self.provider)?;
        edit::add(file, "tools", &plan.entries()).context("cannot add the drafts")?;
        let written = (!self.dry_run && !plan.drafted.is_empty()).then(|| file.path.clone());
        if written.is_some() {
            files.save()?;
        }
        if self.json {
            say_json(&Outcome { file: written.as_deref(), plan: &plan })?;
        } else {
            say(format_args!("{} at {}", provider.name, provider.endpoint.as_str()))?;
            show(&plan, written.as_deref())?;
            if provider.auth.is_none()
                && document.is_some_and(|document| document.wants_credential())
            {
                say(
                    "The document asks for a credential, and the provider has none: set `auth_env`.",
                )?;
            }
        }
        Ok(Answer::from(!plan.drafted.is_empty() || !plan.kept.is_empty()))
    }

    fn declare(&self, files: &mut Files, document: Option<&Document>) -> anyhow::Result<()> {
        let name = &self.provider;
        if files.registry()?.providers.contains_key(name) {
            ensure!(
                self.new == NewProvider::default(),
                "`{name}` is already declared, and is never overwritten; \
                 leave out the options for a new provider to draft its remaining tools"
            );
            return Ok(());
        }
        let entry = self.new.entry(document)?;
        let entries = [(name.into(), Json::parse(&entry)?)];
        edit::add(files.for_provider(name)?, "providers", &entries)
            .context("cannot add the provider")
    }

    fn chosen(&self, mut offers: Vec<Offer>) -> anyhow::Result<Vec<Offer>> {
        let names = || offers.iter().map(|offer| &offer.name);
        if let Some(missing) = self.tools.iter().find(|tool| names().all(|name| name != *tool)) {
            return Err(unknown("tool", missing, names()));
        }
        offers.retain(|offer| self.tools.is_empty() || self.tools.contains(&offer.name));
        Ok(offers)
    }
}

impl NewProvider {
    // Values are parsed here because clap would repeat a misplaced secret in its error.
    fn entry(&self, document: Option<&Document>) -> anyhow::Result<String> {
        let variable = self.auth_env.as_deref().map(str::parse::<EnvName>).transpose();
        let variable = variable.map_err(anyhow::Error::msg).context("--auth-env")?;
        let mut headers = ObjectWriter::default();
        for header in &self.headers {
            let (name, value) = header.split_once('=').context("--header takes NAME=VALUE")?;
            headers = headers.string(name, value);
        }
        let ca_file = self.ca_file.as_ref().map(path::absolute).transpose()?;
        let tls = ca_file.map(|file| json!({ "ca_file": file.to_string_lossy() }).to_string());
        Ok(ObjectWriter::default()
            .string("transport", if document.is_some() { "http" } else { "mcp" })
            .string("endpoint", self.endpoint(document)?.as_str())
            .string("network_scope", if self.internal { "internal" } else { "external" })
            .string_if("auth_env", variable.as_deref())
            .string_if("auth_header", self.auth_header.as_deref())
            .string_if("auth_template", self.auth_template.as_deref())
            .raw_if("headers", (!self.headers.is_empty()).then(|| headers.finish()).as_deref())
            .raw_if("tls", tls.as_deref())
            .finish())
    }

    fn endpoint(&self, document: Option<&Document>) -> anyhow::Result<Endpoint> {
        if let Some(url) = &self.url {
            return url.parse().map_err(anyhow::Error::msg).context("--url");
        }
        let document = document.context("a new provider needs --url, --openapi or both")?;
        ensure!(
            self.auth_env.is_none() && !self.internal,
            "give --url too: a document does not choose where a credential or an internal call goes"
        );
        document.endpoint().context("the document names no absolute server URL; give --url")
    }
}

fn show(plan: &Plan, written: Option<&Path>) -> anyhow::Result<()> {
    let width = plan.drafted.iter().map(|draft| draft.name.len()).max().unwrap_or(0);
    for draft in &plan.drafted {
        let (name, risk) = (&draft.name, <&str>::from(draft.risk));
        let origin =
            if name == draft.offered_as { String::new() } else { excerpt(draft.offered_as) };
        say(format!("  drafted {name:width$}  {risk:11}  {origin}").trim_end())?;
        draft.notes.iter().try_for_each(|note| say(format_args!("    note: {note}")))?;
        say_flags(&draft.flags)?;
    }
    for Skipped { offered_as, reason } in &plan.skipped {
        say(format_args!("  skipped {}: {reason}", excerpt(offered_as)))?;
    }
    let flagged = plan.drafted.iter().filter(|draft| !draft.flags.is_empty()).count();
    let (drafted, skipped, kept) = (plan.drafted.len(), plan.skipped.len(), plan.kept.len());
    say(format_args!(
        "{drafted} drafted ({flagged} flagged), {skipped} skipped, {kept} already registered."
    ))?;
    let Some(file) = written else { return Ok(say("Nothing was written.")?) };
    say(format_args!(
        "No one can call the drafts yet. Review them in {}, then run:",
        file.display()
    ))?;
    Ok(say("  toolshed registry grant TOOL... --agent ID")?)
}

fn portable_name(name: &str) -> Result<String, &'static str> {
    is_portable_name(name).then(|| name.into()).ok_or("use 1 to 64 of A-Z, a-z, 0-9, `_` and `-`")
}
