//! The input as settings, as a registry and as a profile.

#![no_main]

use toolshed_agent_proxy::profile::Profile;
use toolshed_config::document::{Problems, Source};
use toolshed_config::settings::Settings;
use toolshed_filter::link::{Next, Subscription};
use toolshed_filter::simulation::publish;
use toolshed_policy::inspect::Checks;
use toolshed_registry::model::Registry;

type Loader = fn(Source) -> Result<(), Problems>;

const LOADERS: [Loader; 3] = [
    |source| Settings::load(&source).map(drop),
    |source| Profile::load(&source).map(drop),
    |source| Registry::load(&[source], Default::default(), &Default::default()).map(check_served),
];

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    for load in LOADERS {
        let is_sound = loads(load, input);
        // A line break in one of TOML's long strings is data.
        if let Ok(text) = str::from_utf8(input)
            && !["\r", "\u{feff}", "'''", "\"\"\""].iter().any(|part| text.contains(part))
        {
            let from_windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
            assert_eq!(loads(load, from_windows.as_bytes()), is_sound);
        }
    }
});

/// A file that fails says where and why, in text that is safe to print.
fn loads(load: Loader, bytes: &[u8]) -> bool {
    let Err(problems) = load(Source { path: "file".into(), bytes: bytes.to_vec() }) else {
        return true;
    };
    assert!(!problems.0.is_empty(), "it failed with no cause");
    for problem in &problems.0 {
        assert!((1..=bytes.split(|&byte| byte == b'\n').count()).contains(&problem.line));
        assert!(!problem.message.is_empty() && !problem.to_string().contains(char::is_control));
    }
    false
}

/// A registry that loads reaches the filter whole, and both halves compute the same digests.
fn check_served(registry: Registry) {
    let (checks, mut subscription) = (Checks::default(), Subscription::default());
    let published = publish(&registry, &checks, 1);
    while subscription.on_reply(published.answer(&subscription.request())).unwrap()
        == Next::AskAgain
    {}
    for (name, tool) in &registry.tools {
        let served = subscription.catalogue().unwrap().tool(name).unwrap();
        assert_eq!(served.digest(&checks), tool.contract.digest(&checks));
    }
}
