//! Every metric's name and meaning. The page is built when it is asked for.

use std::fmt::{self, Debug};
use std::sync::atomic::Ordering;

use prometheus_client::encoding::{EncodeMetric, MetricEncoder, text};
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::metrics::{MetricType, TypedMetric};
use prometheus_client::registry::Registry;
use toolshed_policy::inspect::Verdict;
use toolshed_registry::drift::{Report, Status};

use crate::audit::event::Outcome;
use crate::dispatcher::Dispatcher;
use crate::health::ProviderHealth;
use crate::telemetry::counts::{Counts, Tally};

pub(super) const MEDIA_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

struct Page(Registry);

type Labels = Vec<(&'static str, String)>;

/// The series of one metric.
#[derive(Debug)]
struct Rows<M>(Vec<(Labels, M)>);

pub(super) fn render(dispatcher: &Dispatcher) -> Result<String, fmt::Error> {
    let mut page = Page(Registry::with_prefix("toolshed"));
    if let Some(counts) = &dispatcher.telemetry.counts {
        let mut live = counts.lock();
        live.forget_all_but(&dispatcher.snapshot.load().registry);
        let counts = live.clone();
        drop(live);
        page.calls(&counts);
        page.firewall(&counts);
    }
    page.providers(&dispatcher.provider_health());
    page.drift(&dispatcher.drift_report().unwrap_or_default());
    page.state(dispatcher);
    let mut body = String::new();
    text::encode(&mut body, &page.0).map(|()| body)
}

impl Page {
    fn calls(&mut self, counts: &Counts) {
        let tools = || {
            counts.providers.iter().flat_map(|(provider, counts)| {
                counts.tools.iter().map(move |(tool, counts)| (tool_labels(tool, provider), counts))
            })
        };
        let known = tools().flat_map(|(labels, tool)| by_outcome(labels, &tool.outcomes));
        let calls = known.chain(by_outcome(tool_labels("(unknown)", "(none)"), &counts.unknown));
        self.rows("calls", "Calls that have ended", calls);

        let seconds = tools().map(|(labels, tool)| (labels, ConstCounter::new(tool.seconds)));
        self.rows("call_seconds", "Time that calls spent in the dispatcher and beyond", seconds);

        let redacted = tools().filter(|(_, tool)| tool.redacted > 0);
        let redacted = redacted.map(|(labels, tool)| (labels, ConstCounter::new(tool.redacted)));
        self.rows("redacted_results", "Results from which something was redacted", redacted);

        let durations = counts.providers.iter();
        let durations = durations.map(|(name, of)| (label("provider", name), of.duration.clone()));
        self.rows("call_duration_seconds", "Calls that were answered or timed out", durations);
    }

    /// Series start at zero, or `increase` would miss the first verdict of each kind.
    fn firewall(&mut self, counts: &Counts) {
        let sides = [("ingress", &counts.firewall_ingress), ("egress", &counts.firewall_egress)];
        let rows = sides.into_iter().flat_map(|(direction, tally)| {
            [Verdict::Allowed, Verdict::Blocked, Verdict::Unavailable].map(|verdict| {
                let labels = [label("direction", direction), label("verdict", verdict.into())];
                (labels.concat(), ConstCounter::new(tally.of(&verdict)))
            })
        });
        self.rows("firewall_verdicts", "What the firewall said, enforced or not", rows);
    }

    fn providers(&mut self, health: &[ProviderHealth]) {
        let rows = |value: fn(&ProviderHealth) -> u32| {
            health.iter().map(move |of| (label("provider", &of.name), ConstGauge::new(value(of))))
        };
        self.rows("provider_active_calls", "Slots in use", rows(|of| of.active_calls));
        self.rows("provider_call_limit", "The provider's max_concurrency", rows(|of| of.limit));
        let open = rows(|of| of.circuit_open.into());
        self.rows("provider_circuit_open", "1 while the provider is taken as down", open);
    }

    fn drift(&mut self, report: &Report) {
        let rows = |value: fn(&Status) -> usize| {
            let statuses = report.providers.iter();
            statuses.map(move |(name, of)| (label("provider", name), ConstGauge::new(value(of))))
        };
        let help = "Tools that differ from their pinned contracts";
        self.rows("drifted_tools", help, rows(|of| of.drifted().len()));
        let failed = rows(|of| of.is_unreachable().into());
        self.rows("drift_check_failed", "1 if the provider's tools could not be listed", failed);
    }

    fn state(&mut self, dispatcher: &Dispatcher) {
        let Dispatcher { lifecycle, telemetry, audit, followers, .. } = dispatcher;
        let snapshot = dispatcher.snapshot.load();
        let digest = &snapshot.published.digest;
        let one = |name, value| [(label(name, value), ConstGauge::new(1))];
        self.rows("build_info", "The release", one("version", env!("CARGO_PKG_VERSION")));
        self.rows("catalogue_info", "The catalogue in force", one("digest", digest));
        self.gauge("catalogue_tools", "Tools in the catalogue", snapshot.registry.tools.len());
        let is_valid = telemetry.registry_is_valid.load(Ordering::Relaxed);
        self.gauge(
            "registry_valid",
            "0 while the files on disk do not load in full",
            is_valid.into(),
        );

        let workers = followers.census(digest);
        let workers = [("current", workers.current), ("other", workers.other)];
        let workers = workers.map(|(held, n)| (label("catalogue", held), ConstGauge::new(n)));
        self.rows("filter_workers", "Filter workers that poll, by what they hold", workers);

        self.gauge("ready", "0 while /readyz fails", dispatcher.is_ready().into());
        self.gauge("active_calls", "Calls in flight", lifecycle.active_calls() as usize);
        self.gauge("audit_failing", "1 while events cannot be written", audit.is_failing().into());
        let help = "Audit events that found the queue full";
        self.0.register(
            "dropped_audit_events",
            help,
            ConstCounter::new(audit.count_dropped_events()),
        );
        let dropped = telemetry.exporter.as_ref().map_or(0, |exporter| exporter.dropped());
        let help = "Spans that the collector did not take";
        self.0.register("dropped_spans", help, ConstCounter::new(dropped));
        let dropped = telemetry.count_dropped_log_lines.get().map_or(0, |count| count());
        let help = "Log lines that standard error did not take";
        self.0.register("dropped_log_lines", help, ConstCounter::new(dropped as u64));
    }

    fn gauge(&mut self, name: &str, help: &str, value: usize) {
        self.0.register(name, help, ConstGauge::new(value));
    }

    fn rows<M: EncodeMetric + TypedMetric + Debug + Send + Sync + 'static>(
        &mut self,
        name: &str,
        help: &str,
        rows: impl IntoIterator<Item = (Labels, M)>,
    ) {
        self.0.register(name, help, Rows(rows.into_iter().collect()));
    }
}

fn by_outcome(
    labels: Labels,
    outcomes: &Tally<Outcome>,
) -> impl Iterator<Item = (Labels, ConstCounter)> {
    outcomes.0.iter().map(move |&(outcome, count)| {
        ([labels.clone(), label("outcome", outcome.into())].concat(), ConstCounter::new(count))
    })
}

fn tool_labels(tool: &str, provider: &str) -> Labels {
    vec![("tool", tool.to_owned()), ("provider", provider.to_owned())]
}

fn label(name: &'static str, value: &str) -> Labels {
    vec![(name, value.to_owned())]
}

impl<M: EncodeMetric + TypedMetric> EncodeMetric for Rows<M> {
    fn encode(&self, mut encoder: MetricEncoder) -> fmt::Result {
        self.0.iter().try_for_each(|(labels, metric)| metric.encode(encoder.encode_family(labels)?))
    }

    fn metric_type(&self) -> MetricType {
        M::TYPE
    }
}
