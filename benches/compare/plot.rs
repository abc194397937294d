//! Draws the plots as SVG.

use std::path::Path;

use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use crate::Result;
use crate::model::{Api, Contender, Figure, Peer, Plot, Row, Transport, size_text};
use crate::results::Results;
use crate::suites::Table;
use crate::table::key;

const PLOTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/plots");
const WIDTH: u32 = 720;
const TITLE: (&str, u32) = ("sans-serif", 19);
const LABEL: (&str, u32) = ("sans-serif", 16);

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;

/// Blues for Rankwire, warm colours for MPI and grey for bare sockets.
fn colour(contender: Contender) -> RGBColor {
    match contender {
        Contender::Rankwire(Transport::UdpPlain, _) => RGBColor(0, 158, 115),
        Contender::Rankwire(_, Api::Async) => RGBColor(0, 90, 170),
        Contender::Rankwire(_, Api::Blocking) => RGBColor(86, 180, 233),
        Contender::Rankwire(_, Api::Mpi | Api::OpenMpi | Api::StandardMpi) => RGBColor(40, 40, 110),
        Contender::Peer(Peer::Openmpi) => RGBColor(213, 94, 0),
        Contender::Peer(Peer::OpenmpiUcx) => RGBColor(230, 159, 0),
        Contender::Peer(Peer::Mpich) => RGBColor(204, 121, 167),
        Contender::Peer(Peer::MpichThread) => RGBColor(140, 60, 110),
        Contender::Peer(Peer::Sockets | Peer::Quinn) => RGBColor(130, 130, 130),
    }
}

/// Draws the plots all of whose rows are among `measured`. `millis` is the length that every
/// measurement was given, if any.
pub fn draw_complete(
    whole: &Table,
    measured: &[Row],
    results: &Results,
    millis: Option<u32>,
) -> Result<()> {
    for mut plot in whole.plots.iter().copied() {
        let mut shown = whole.rows.iter().filter(|row| plot.shows(&row.ours));
        if shown.all(|row| measured.iter().any(|other| key(other) == key(row))) {
            plot.figure.job.millis = millis.unwrap_or(plot.figure.job.millis);
            draw(&plot, results, &Path::new(PLOTS).join(plot.file).with_extension("svg"))?;
        }
    }
    Ok(())
}

fn draw(plot: &Plot, results: &Results, path: &Path) -> Result<()> {
    let figures =
        results.contenders(&plot.figure.job).into_iter().map(|contender| plot.figure.by(contender));
    let medians =
        Vec::from_iter(figures.filter_map(|figure| Some((figure, results.median(&figure)?))));
    if medians.is_empty() {
        return Ok(());
    }
    let height = if plot.by_size { 420 } else { 50 + 28 * medians.len() as u32 };
    let area = SVGBackend::new(path, (WIDTH, height)).into_drawing_area();
    area.fill(&WHITE)?;
    let body = area.margin(8, 8, 8, 8).titled(plot.title, TITLE)?;
    if plot.by_size {
        lines(&body, &Vec::from_iter(medians.iter().map(|&(figure, _)| figure)), results)?;
    } else {
        bars(&body, &medians)?;
    }
    Ok(area.present()?)
}

fn bars(area: &Area, medians: &[(Figure, f64)]) -> Result<()> {
    let (left, longest) = (200, 410.0);
    let largest = medians.iter().map(|&(_, value)| value).fold(f64::MIN_POSITIVE, f64::max);
    let anchored = |side| TextStyle::from(LABEL).pos(Pos::new(side, VPos::Center));
    for (line, &(figure, value)) in medians.iter().enumerate() {
        let middle = 20 + 28 * line as i32;
        let right = left + (value / largest * longest).max(1.0) as i32;
        area.draw_text(&figure.contender.to_string(), &anchored(HPos::Right), (left - 8, middle))?;
        area.draw(&Rectangle::new(
            [(left, middle - 10), (right, middle + 10)],
            colour(figure.contender).filled(),
        ))?;
        area.draw_text(&figure.text(value), &anchored(HPos::Left), (right + 8, middle))?;
    }
    Ok(())
}

/// Both axes are logarithmic.
fn lines(area: &Area, figures: &[Figure], results: &Results) -> Result<()> {
    let curve = |figure: &Figure| {
        let point = |size: usize| {
            Some((size.ilog2() as i32, results.median(&Figure { size, ..*figure })?.log10()))
        };
        Vec::from_iter(results.sizes(figure).into_iter().filter_map(point))
    };
    let points = Vec::from_iter(figures.iter().flat_map(curve));
    let (first, last) =
        points.iter().fold((i32::MAX, 0), |(first, last), &(x, _)| (first.min(x), last.max(x)));
    let (low, high) =
        points.iter().fold((f64::MAX, f64::MIN), |(low, high), &(_, y)| (low.min(y), high.max(y)));
    let mut chart = ChartBuilder::on(area)
        .margin_top(8)
        .margin_right(28)
        .x_label_area_size(30)
        .y_label_area_size(100)
        .build_cartesian_2d(first..last, low.floor()..high.ceil())?;
    chart
        .configure_mesh()
        .max_light_lines(1)
        .light_line_style(TRANSPARENT)
        .y_labels((high.ceil() - low.floor()) as usize + 1)
        .label_style(LABEL)
        .x_label_formatter(&|&power| size_text(1 << power))
        .y_label_formatter(&|&power| figures[0].text(10_f64.powf(power)))
        .draw()?;
    for figure in figures {
        let colour = colour(figure.contender);
        chart
            .draw_series(
                LineSeries::new(curve(figure), colour.filled().stroke_width(2)).point_size(3),
            )?
            .label(figure.contender.to_string())
            .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], colour.stroke_width(3)));
    }
    let corner = if figures[0].more_is_better() {
        SeriesLabelPosition::UpperRight
    } else {
        SeriesLabelPosition::UpperLeft
    };
    Ok(chart
        .configure_series_labels()
        .position(corner)
        .label_font(LABEL)
        .background_style(WHITE)
        .draw()?)
}
