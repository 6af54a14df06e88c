use clap::CommandFactory;

use crate::outcome::Answer;
use crate::terminal::print;

#[derive(clap::Args)]
pub(crate) struct Args {
    shell: clap_complete::Shell,
}

impl Args {
    pub(crate) fn run(self) -> anyhow::Result<Answer> {
        // Collected first, as the generator panics when its reader has gone.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut crate::Cli::command(), "toolshed", &mut script);
        print(String::from_utf8(script)?.trim_end())?;
        Ok(Answer::Yes)
    }
}
