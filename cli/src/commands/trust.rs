use crate::outcome::Answer;
use crate::profile::{self, ProfileChoice, trust};
use crate::terminal::print;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    choice: ProfileChoice,
    /// Withdraw the trust
    #[arg(long)]
    revoke: bool,
}

impl Args {
    pub(crate) fn run(self) -> anyhow::Result<Answer> {
        profile::refuse_inside_a_run()?;
        let loaded = self.choice.load()?;
        if self.revoke {
            trust::revoke(&loaded.source.path)?;
            print(format_args!("{} is no longer trusted.", loaded.shown_path()))?;
        } else {
            trust::grant(&loaded.source)?;
            print(format_args!(
                "{}\nTrusted until its content changes.",
                trust::describe(&loaded)
            ))?;
        }
        Ok(Answer::Yes)
    }
}
