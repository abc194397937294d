//! Draws speed-up against ranks: for each case, the measured range above and the simulated below.

use std::path::Path;

use plotters::coord::Shift;
use plotters::prelude::*;

use crate::{Result, Study};

const TITLE: (&str, u32) = ("sans-serif", 18);
const LABEL: (&str, u32) = ("sans-serif", 15);
const IDEAL: RGBColor = RGBColor(130, 130, 130);
const MODES: [(&str, RGBColor); 2] =
    [("overlap on", RGBColor(0, 90, 170)), ("overlap off", RGBColor(213, 94, 0))];

/// Ranks, and the speed-up with overlap on and off.
type Point = (usize, [f64; 2]);

pub fn draw(studies: &[Study], path: &Path) -> Result<()> {
    let area = SVGBackend::new(path, (330 * studies.len() as u32, 620)).into_drawing_area();
    area.fill(&WHITE)?;
    for (column, study) in area.split_evenly((1, studies.len())).iter().zip(studies) {
        let column = column.margin(8, 8, 4, 4).titled(&study.case.problem.command(), TITLE)?;
        let point =
            |(ranks, seconds): Point| (ranks, seconds.map(|s| study.measured.alone.elapsed / s));
        let measured = [(1, [1.0; 2]), point((2, study.measured.together.map(|run| run.elapsed)))];
        let (above, below) = column.split_vertically(270);
        panel(&above, "measured at 1 Gbit", &measured)?;
        let simulated = study.simulated.iter().copied().map(point);
        panel(&below, "simulated", &Vec::from_iter([measured[0]].into_iter().chain(simulated)))?;
    }
    Ok(area.present()?)
}

/// Both axes count powers of two.
fn panel(area: &DrawingArea<SVGBackend<'_>, Shift>, caption: &str, points: &[Point]) -> Result<()> {
    let [first, last] = [0, points.len() - 1].map(|at| points[at].0.ilog2() as i32);
    let lowest = points.iter().flat_map(|point| point.1).fold(1.0, f64::min).log2();
    let mut chart = ChartBuilder::on(area)
        .caption(caption, LABEL)
        .margin(6)
        .margin_right(22)
        .x_label_area_size(40)
        .y_label_area_size(64)
        .build_cartesian_2d(first..last, (lowest.exp2()..f64::from(last).exp2()).log_scale())?;
    chart
        .configure_mesh()
        .max_light_lines(0)
        .label_style(LABEL)
        .x_desc("ranks, one on each host")
        .y_desc("speed-up")
        .x_labels(6)
        .x_label_formatter(&|&power| (1 << power).to_string())
        .y_label_formatter(&|speed_up| format!("{speed_up:.1}").replace(".0", ""))
        .draw()?;
    let ideal = ("ideal", IDEAL, [first, last].map(|x| (x, f64::from(x).exp2())).to_vec(), 0);
    let modes = MODES.into_iter().enumerate().map(|(mode, (name, colour))| {
        let curve = points.iter().map(|&(ranks, speed_up)| (ranks.ilog2() as i32, speed_up[mode]));
        (name, colour, curve.collect(), 3)
    });
    for (name, colour, curve, dots) in [ideal].into_iter().chain(modes) {
        chart
            .draw_series(LineSeries::new(curve, colour.filled().stroke_width(2)).point_size(dots))?
            .label(name)
            .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], colour.stroke_width(3)));
    }
    let mut legend = chart.configure_series_labels();
    Ok(legend.position(SeriesLabelPosition::UpperLeft).label_font(LABEL).draw()?)
}
