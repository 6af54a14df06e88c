use std::time::{SystemTime, UNIX_EPOCH};

use serde_json::json;
use toolshed_config::settings::{Identity, Local};
use toolshed_dispatcher::setup;

use crate::config_flag::ConfigFile;
use crate::local_key::LocalKey;
use crate::outcome::Answer;
use crate::terminal::print;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    config: ConfigFile,
    /// The agent's client id
    #[arg(long, value_name = "ID", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    agent: String,
    /// The user on whose behalf the agent acts
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    /// A group that the caller is in; may be repeated
    #[arg(long = "group", value_name = "NAME")]
    groups: Vec<String>,
    /// A scope that the token carries; may be repeated
    #[arg(long = "scope", value_name = "NAME")]
    scopes: Vec<String>,
    /// How long the token is valid
    #[arg(long, default_value_t = 86_400)]
    seconds: u32,
}

impl Args {
    pub(crate) fn run(self) -> anyhow::Result<Answer> {
        let settings = setup::load_settings(&self.config.path)?;
        anyhow::ensure!(
            matches!(settings.identity, Identity::Local(_)),
            "tokens are made only for `identity.mode = \"local\"`; get one from your identity provider"
        );
        let now = SystemTime::now().duration_since(UNIX_EPOCH)?.as_secs();
        let claims = [
            ("iss", Some(json!(Local::ISSUER))),
            ("aud", Some(json!(Local::AUDIENCE))),
            ("exp", Some(json!(now + u64::from(self.seconds)))),
            ("client_id", Some(json!(self.agent))),
            ("sub", self.user.map(|user| json!(user))),
            ("groups", (!self.groups.is_empty()).then(|| json!(self.groups))),
            ("scope", (!self.scopes.is_empty()).then(|| json!(self.scopes.join(" ")))),
        ];
        let claims = claims.into_iter().filter_map(|(name, value)| Some((name, value?))).collect();
        print(LocalKey::open(&settings.state_dir)?.sign(&claims))?;
        Ok(Answer::Yes)
    }
}
