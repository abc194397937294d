//! The pipeline: transform z, transpose along the row, transform y, transpose along the column,
//! and once all batches have arrived, transform x.

use std::mem::take;
use std::sync::Arc;

use rankwire::{Communicator, Complex, DeviceBuffer, Grid, Layout, Result};
use rustfft::{Fft, FftPlanner};

use super::common::{Flags, Started, Stopwatch, share};
use super::pencil::Pencil;

pub type Point = Complex<f32>;
/// What a transpose sends, and what it receives.
type Buffers<B = Vec<Point>> = (B, B);

enum UnderWay {
    OnHost(Started<Buffers>),
    OnDevice(Started<Buffers<DeviceBuffer<Point>>>),
}

pub struct Transform {
    pencil: Pencil,
    lines: Lines,
    along_row: Vec<Transpose>,
    along_column: Vec<Transpose>,
    /// The result, by y, z and x.
    pub spectrum: Vec<Point>,
    spoil: bool,
}

/// One batch's exchange among the ranks of a row or a column.
struct Transpose {
    ranks: Communicator,
    sent: Layout,
    received: Layout,
    buffers: Buffers,
    on_device: Option<Buffers<DeviceBuffer<Point>>>,
}

/// Transforms one plane's lines at a time, so that they stay in the cache.
struct Lines {
    fft: Arc<dyn Fft<f32>>,
    scratch: Vec<Point>,
    plane: Vec<Point>,
}

impl Transform {
    pub fn new(grid: &Grid, pencil: Pencil, device: Option<usize>, flags: Flags) -> Result<Self> {
        let (row, column) =
            (grid.sub_grid(&[false, true]).wait()?, grid.sub_grid(&[true, false]).wait()?);
        let along_row = |batch| {
            Transpose::new(&row, (pencil.row_layout(batch), pencil.row_layout(batch)), device)
        };
        let along_column = |batch| Transpose::new(&column, pencil.column_layouts(batch), device);
        let fft = FftPlanner::new().plan_fft_forward(pencil.size);
        let plane = zeros(pencil.by_column.len() * pencil.size);
        Ok(Self {
            along_row: (0..pencil.batches()).map(along_row).collect::<Result<_>>()?,
            along_column: (0..pencil.batches()).map(along_column).collect::<Result<_>>()?,
            spectrum: zeros(pencil.by_row.len() * plane.len()),
            lines: Lines { scratch: zeros(fft.get_inplace_scratch_len()), fft, plane },
            spoil: flags.spoil,
            pencil,
        })
    }

    /// Transforms `gain` times the input, which is ordered by x, y and z.
    pub fn run(&mut self, input: &[Point], gain: f32, watch: &mut Stopwatch) -> Result<()> {
        let batches = self.pencil.batches();
        let (mut in_row, mut in_column) = (None, Vec::new());
        for batch in 0..=batches {
            let next = (batch < batches).then(|| {
                watch.compute(|| self.transform_z(batch, input, gain));
                self.along_row[batch].begin(watch).map(|started| (batch, started))
            });
            if let Some((batch, started)) = std::mem::replace(&mut in_row, next.transpose()?) {
                self.along_row[batch].finish(started, watch)?;
                watch.compute(|| self.transform_y(batch));
                in_column.push(self.along_column[batch].begin(watch)?);
            }
        }
        for (transpose, started) in self.along_column.iter_mut().zip(in_column) {
            transpose.finish(started, watch)?;
        }
        if let Some(point) =
            self.along_column[batches - 1].buffers.1.last_mut().filter(|_| self.spoil)
        {
            point.re += self.pencil.size as f32;
        }
        watch.compute(|| self.transform_x());
        Ok(())
    }

    fn transform_z(&mut self, batch: usize, input: &[Point], gain: f32) {
        for (index, x) in self.pencil.planes(batch).enumerate() {
            let plane = &input[x * self.lines.plane.len()..];
            self.lines.plane.iter_mut().zip(plane).for_each(|(to, from)| *to = from * gain);
            self.lines.transform_into(&mut self.along_row[batch], index);
        }
    }

    fn transform_y(&mut self, batch: usize) {
        let Pencil { size, columns, ref by_column, .. } = self.pencil;
        let Transpose { received, buffers: (_, arrived), .. } = &self.along_row[batch];
        for index in 0..self.pencil.planes(batch).len() {
            for (z, line) in self.lines.plane.chunks_exact_mut(size).enumerate() {
                for (column, block) in received.iter().enumerate() {
                    let ys = share(size, columns, column);
                    let start = block.start + (index * by_column.len() + z) * ys.len();
                    line[ys.clone()].copy_from_slice(&arrived[start..][..ys.len()]);
                }
            }
            self.lines.transform_into(&mut self.along_column[batch], index);
        }
    }

    fn transform_x(&mut self) {
        if self.spectrum.is_empty() {
            return;
        }
        let Pencil { size, rows, ref by_row, ref by_column, .. } = self.pencil;
        let blocks = (0..rows).flat_map(|row| {
            self.along_column.iter().map(move |batch| &batch.buffers.1[batch.received[row].clone()])
        });
        let planes = blocks.flat_map(|block| block.chunks_exact(by_row.len() * by_column.len()));
        let planes: Vec<_> = planes.collect();
        for (y, lines) in self.spectrum.chunks_exact_mut(by_column.len() * size).enumerate() {
            for (x, plane) in planes.iter().enumerate() {
                let along_z = lines[x..].iter_mut().step_by(size);
                along_z.zip(&plane[y * by_column.len()..]).for_each(|(to, from)| *to = *from);
            }
            self.lines.fft.process_with_scratch(lines, &mut self.lines.scratch);
        }
    }
}

impl Transpose {
    fn new(grid: &Grid, (sent, received): (Layout, Layout), device: Option<usize>) -> Result<Self> {
        let room = |layout: &Layout| zeros(layout.iter().map(|block| block.len()).sum());
        let buffers = (room(&sent), room(&received));
        let on_device = match device {
            Some(device) => Some((
                DeviceBuffer::zeroed(device, buffers.0.len())?,
                DeviceBuffer::zeroed(device, buffers.1.len())?,
            )),
            None => None,
        };
        Ok(Self { ranks: grid.communicator().clone(), sent, received, buffers, on_device })
    }

    fn begin(&mut self, watch: &mut Stopwatch) -> Result<UnderWay> {
        let Self { ranks, sent, received, buffers, on_device } = self;
        if let Some((mut outgoing, incoming)) = on_device.take() {
            outgoing.copy_from_slice(&buffers.0)?;
            return Ok(UnderWay::OnDevice(
                watch.begin(|| ranks.alltoallv(outgoing, sent, incoming, received)),
            ));
        }
        let (outgoing, incoming) = take(buffers);
        Ok(UnderWay::OnHost(watch.begin(|| ranks.alltoallv(outgoing, sent, incoming, received))))
    }

    fn finish(&mut self, under_way: UnderWay, watch: &mut Stopwatch) -> Result<()> {
        match under_way {
            UnderWay::OnHost(started) => self.buffers = watch.finish(started)?,
            UnderWay::OnDevice(started) => {
                self.buffers.1 = self.on_device.insert(watch.finish(started)?).1.to_vec()?
            }
        }
        Ok(())
    }
}

impl Lines {
    /// Transforms the plane, and packs each rank's share of every line, transposed, as the
    /// `index`th plane of its block.
    fn transform_into(&mut self, transpose: &mut Transpose, index: usize) {
        if self.plane.is_empty() {
            return;
        }
        self.fft.process_with_scratch(&mut self.plane, &mut self.scratch);
        let size = self.fft.len();
        let lines = self.plane.len() / size;
        for (rank, block) in transpose.sent.iter().enumerate() {
            let theirs = share(size, transpose.sent.len(), rank);
            let packed = &mut transpose.buffers.0[block.start + index * theirs.len() * lines..];
            for (packed, along) in packed.chunks_exact_mut(lines).zip(theirs) {
                let across = self.plane[along..].iter().step_by(size);
                packed.iter_mut().zip(across).for_each(|(to, from)| *to = *from);
            }
        }
    }
}

fn zeros(len: usize) -> Vec<Point> {
    vec![Point::default(); len]
}
