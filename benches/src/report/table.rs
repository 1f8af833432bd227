//! The report as text.

use super::{BANDWIDTH_UNITS, Figures, Outcome, Report, Row, counted, figures, rounded, scaled};
use crate::case::{Case, Metric, Operation, Peer, Target};
use crate::size;

const COLUMNS: [&str; 9] =
    ["case", "operation", "sync", "window", "size", "threads", "Farside", "host", "ratio"];
/// The columns before this one hold words, and the rest figures.
const FIRST_FIGURE: usize = 4;
const STAND_IN: &str = "On one host, a remote peer is a rank with FARSIDE_SHARED_MEMORY=off. \
    The host MPI library still shares memory with it.";

impl Report {
    pub fn table(&self, in_nanoseconds: bool) -> String {
        let mut cells = vec![COLUMNS.map(String::from)];
        cells.extend(self.results.iter().map(|row| row.cells(in_nanoseconds)));
        let widths: [usize; COLUMNS.len()] = std::array::from_fn(|column| {
            cells.iter().map(|row| row[column].chars().count()).max().unwrap_or(0)
        });

        let mut lines = vec![self.heading(), String::new()];
        lines.extend(cells.iter().map(|row| {
            let pad = |(column, (cell, width))| match column < FIRST_FIGURE {
                true => format!("{cell:<width$}"),
                false => format!("{cell:>width$}"),
            };
            row.iter().zip(widths).enumerate().map(pad).collect::<Vec<_>>().join("  ")
        }));
        lines.extend([String::new(), "A ratio above 1 means that Farside is faster.".into()]);
        lines.extend(self.results.iter().filter_map(|row| self.against_baseline(row)));
        lines.extend(self.results.iter().flat_map(Row::failures));
        if self.results.iter().any(|row| row.case.table.is_some()) {
            lines.push("In a kernel, the host runs a bucketed MPI_Alltoallv.".into());
        }
        let is_remote = |row: &Row| row.case.peer == Some(Peer::Remote);
        if self.setting.hosts == 1 && self.results.iter().any(is_remote) {
            lines.push(STAND_IN.into());
        }
        if self.results.iter().any(|row| row.case.threads > self.setting.cpus) {
            let cpus = counted(self.setting.cpus, "CPU");
            lines.push(format!("Rank 0 may run on {cpus}, so threads beyond that take turns."));
        }
        lines.join("\n") + "\n"
    }

    fn against_baseline(&self, row: &Row) -> Option<String> {
        let name = row.case.baseline.as_ref()?;
        let is_baseline = |Row { case, .. }: &&Row| {
            case.name == *name && (case.window, case.peer) == (row.case.window, row.case.peer)
        };
        let baseline = self.results.iter().find(is_baseline)?;
        let factor = figures(&row.farside)?.nanoseconds / figures(&baseline.farside)?.nanoseconds;
        let comparison = match row.case.metric {
            Metric::Latency => format!("takes {}x the time", rounded(factor)),
            _ => format!("has {}x the rate", rounded(1.0 / factor)),
        };
        Some(format!(
            "With Farside, {} ({}) {comparison} of {name}.",
            label(&row.case),
            row.case.window
        ))
    }
}

impl Row {
    fn cells(&self, in_nanoseconds: bool) -> [String; COLUMNS.len()] {
        let case = &self.case;
        let [farside, host] = self.outcomes().map(|(_, outcome)| match outcome {
            None => "-".into(),
            Some(Outcome::Failed(failed)) => format!("{:?}", failed.failure).to_lowercase(),
            Some(Outcome::Measured(all)) if in_nanoseconds => {
                format!("{} ns", rounded(all.nanoseconds))
            }
            Some(Outcome::Measured(all)) => figure(case, all),
        });
        let has_epoch = case.table.is_none()
            && !matches!(case.operation, Operation::CreateWindow | Operation::RoundTrip);
        [
            label(case),
            case.operation.to_string(),
            if has_epoch { case.sync.to_string() } else { "-".into() },
            case.window.to_string(),
            size::show(case.table.unwrap_or(case.bytes)),
            case.threads.to_string(),
            farside,
            host,
            self.ratio.map_or("-".into(), |ratio| format!("{}x", rounded(ratio))),
        ]
    }

    fn failures(&self) -> impl Iterator<Item = String> {
        self.outcomes().into_iter().filter_map(|(library, outcome)| {
            let Some(Outcome::Failed(failed)) = outcome else { return None };
            let Case { name, operation, sync, window, bytes, threads, .. } = &self.case;
            let (size, threads) = (size::show(*bytes), counted(*threads, "thread"));
            let case = match name.is_empty() {
                true => format!(
                    "{operation} {} ({sync}, {window}, {size}, {threads})",
                    label(&self.case)
                ),
                false => format!("{} ({window})", label(&self.case)),
            };
            Some(format!("{case}, {library}: {}", failed.detail))
        })
    }
}

fn label(case: &Case) -> String {
    let label = match (case.name.is_empty(), case.target) {
        (false, _) => case.name.clone(),
        (true, Target::Waiting) => case.metric.to_string(),
        (true, target) => format!("{}, target {target}", case.metric),
    };
    case.peer.map_or(label.clone(), |peer| format!("{label}, {peer}"))
}

fn figure(case: &Case, all: &Figures) -> String {
    let (value, unit) = match case.metric {
        Metric::Latency => scaled(all.nanoseconds * case.threads as f64, &["ns", "µs", "ms", "s"]),
        Metric::Rate => scaled(all.operations_per_second, &["op/s", "kop/s", "Mop/s", "Gop/s"]),
        Metric::Bandwidth => scaled(all.bytes_per_second, &BANDWIDTH_UNITS),
        Metric::Gups => (all.operations_per_second / 1e9, "GUPS"),
    };
    format!("{} {unit}", rounded(value))
}
