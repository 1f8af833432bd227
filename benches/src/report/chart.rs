//! The report as an SVG chart: a panel for each series of cases that differ only in size.

use super::{BANDWIDTH_UNITS, Report, Row, counted, figures, scaled};
use crate::case::Case;
use crate::size;
use anyhow::{Context, Result, ensure};
use plotters::coord::Shift;
use plotters::prelude::*;
use std::fs;
use std::path::{Path, PathBuf};

const FONT: &str = "sans-serif";
const PANEL: (u32, u32) = (520, 340);
const HEADING_HEIGHT: u32 = 40;
/// Blue and orange, which colour-blind readers can tell apart.
const COLOURS: [RGBColor; 2] = [RGBColor(0, 114, 178), RGBColor(213, 94, 0)];

pub fn draw_chart(results: &Path, output: Option<PathBuf>) -> Result<()> {
    let json = fs::read(results).with_context(|| format!("cannot read {results:?}"))?;
    let report: Report = serde_json::from_slice(&json)
        .with_context(|| format!("{results:?} is not the JSON of farside-bench"))?;
    let series = series(&report);
    ensure!(!series.is_empty(), "{results:?} has no case in several sizes: try --suite sweep");
    let output = output.unwrap_or_else(|| results.with_extension("svg"));
    let same_file = output.canonicalize().ok() == Some(results.canonicalize()?);
    ensure!(!same_file, "the chart would replace {results:?}: name another file with --output");

    let columns = series.len().min(2);
    let rows = series.len().div_ceil(columns);
    let mut svg = String::new();
    {
        let size = (PANEL.0 * columns as u32, PANEL.1 * rows as u32 + HEADING_HEIGHT);
        let page = SVGBackend::with_string(&mut svg, size).into_drawing_area();
        page.fill(&WHITE)?;
        let body = page.margin(8, 0, 0, 0).titled(&report.heading(), (FONT, 20))?;
        for (area, rows) in body.split_evenly((rows, columns)).iter().zip(&series) {
            draw_panel(area, rows)?;
        }
        page.present()?;
    }
    fs::write(&output, svg).with_context(|| format!("cannot write {output:?}"))?;
    println!("Wrote {}", output.display());
    Ok(())
}

/// The measured rows by series, each in order of size and at least two long.
fn series(report: &Report) -> Vec<Vec<&Row>> {
    let sizeless = |row: &Row| Case { bytes: 0, burst: 0, ..row.case.clone() };
    let mut series: Vec<Vec<&Row>> = Vec::new();
    for row in report.results.iter().filter(|row| rates(row).iter().any(Option::is_some)) {
        match series.iter_mut().find(|rows| sizeless(rows[0]) == sizeless(row)) {
            Some(rows) => rows.push(row),
            None => series.push(vec![row]),
        }
    }
    series.retain(|rows| rows.len() > 1);
    series.iter_mut().for_each(|rows| rows.sort_by_key(|row| row.case.bytes));
    series
}

/// Farside's and the host's bytes per second, where a logarithmic axis can show them.
fn rates(row: &Row) -> [Option<f64>; 2] {
    let rates = row.outcomes().map(|(_, outcome)| Some(figures(outcome)?.bytes_per_second));
    rates.map(|rate| rate.filter(|&rate| rate > 0.0 && row.case.bytes > 0))
}

/// The axes are linear in the logarithms, so that their marks fall on round sizes and rates.
fn draw_panel(area: &DrawingArea<SVGBackend<'_>, Shift>, rows: &[&Row]) -> Result<()> {
    let x = |row: &Row| (row.case.bytes as f64).log2();
    let heights = || rows.iter().flat_map(|row| rates(row)).flatten().map(f64::log10);
    let low = heights().fold(f64::MAX, f64::min).floor();
    let high = heights().fold(f64::MIN, f64::max).floor() + 1.0;
    let (left, right) = (x(rows[0]).floor(), x(rows[rows.len() - 1]).ceil());

    let Case { operation, metric, sync, window, threads, .. } = &rows[0].case;
    let threads = counted(*threads, "thread");
    let title = format!("{operation} {metric}: {sync}, {window} window, {threads}");
    let area = area.margin(12, 0, 0, 0).titled(&title, (FONT, 16))?;
    let mut chart = ChartBuilder::on(&area)
        .margin(12)
        .margin_right(28)
        .x_label_area_size(42)
        .y_label_area_size(70)
        .build_cartesian_2d(left..right, low..high)?;
    let whole = |mark: f64, label: String| if mark.fract() == 0.0 { label } else { String::new() };
    chart
        .configure_mesh()
        .max_light_lines(0)
        .bold_line_style(BLACK.mix(0.12))
        .x_labels((right - left + 1.0).min(8.0) as usize)
        .y_labels((high - low + 1.0) as usize)
        .x_label_formatter(&|&mark| whole(mark, size::show(mark.exp2() as usize)))
        .y_label_formatter(&|&mark| {
            let (value, unit) = scaled(10f64.powf(mark), &BANDWIDTH_UNITS);
            whole(mark, format!("{value:.0} {unit}"))
        })
        .x_desc("size of an operation")
        .label_style((FONT, 14))
        .draw()?;

    for (side, (library, _)) in rows[0].outcomes().into_iter().enumerate() {
        let points: Vec<_> =
            rows.iter().map(|row| Some((x(row), rates(row)[side]?.log10()))).collect();
        let style = COLOURS[side].filled().stroke_width(2);
        // A line breaks where the library failed.
        for (part, points) in
            points.split(Option::is_none).filter(|run| !run.is_empty()).enumerate()
        {
            let line = LineSeries::new(points.iter().flatten().copied(), style).point_size(2);
            let drawn = chart.draw_series(line)?;
            if part == 0 {
                drawn
                    .label(library)
                    .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], style));
            }
        }
    }
    let mut legend = chart.configure_series_labels();
    legend.position(SeriesLabelPosition::LowerRight).background_style(WHITE).label_font((FONT, 14));
    Ok(legend.draw()?)
}
