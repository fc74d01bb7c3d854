//! Our own matrix products, over operands whose rows and depth may each span several axes. The
//! windows of an image are such an operand, so this is also convolution in all three directions.

use super::launch::{Axes, Launch, Vector, len_of, walk};
use super::{Device, Join, Operand, Routine, Source};
use crate::base::{Layout, Result, Shape};

/// As in `kernels/product.cu`.
const TILE: usize = 64;
const TILE_DEPTH: usize = 16;

impl Device {
    /// `operands` are the output and the two factors, broadcast to `[batch, N, M..., K...]` with
    /// `row_axes` axes in `M`. The shape is not empty.
    pub fn multiply(
        &'static self,
        name: &str,
        operands: &[Operand; 3],
        row_axes: usize,
    ) -> Result<()> {
        let (compute_type, rank) =
            (operands[0].dtype.compute_type(), operands[0].layout.shape.len());
        let [batch, columns, rows, depth] =
            [0..1, 1..2, 2..2 + row_axes, 2 + row_axes..rank].map(|axes| walk(operands, axes));
        let routine = Routine { name, body: Some("IN(1) * IN(2)"), compute_type, numbers: &[] };
        if len_of(&rows).min(len_of(&columns)) < 8 {
            return self.reduce(routine, (Join::Total, compute_type), operands);
        }
        let tiles = len_of(&batch) * len_of(&rows).div_ceil(TILE) * len_of(&columns).div_ceil(TILE);
        let splits =
            (len_of(&depth) / (16 * TILE_DEPTH)).clamp(1, (2 * self.processors).div_ceil(tiles));
        let runs_along_depth =
            |operand: usize| usize::from(depth[depth.len() - 1].1[operand].abs() == 1);
        let launch = |operands: &[Operand], kept: &[Axes; 3], split_stride: usize| {
            self.run(Launch {
                routine,
                template: include_str!("kernels/product.cu"),
                definitions: &format!(
                    "#define ALONG_DEPTH {}, {}\n",
                    runs_along_depth(1),
                    runs_along_depth(2)
                ),
                operands,
                groups: &[&kept[0], &kept[1], &kept[2], &depth],
                vector: Vector::NONE,
                settings: [split_stride as u64, tiles as u64, 0],
                grid: [self.blocks_for(tiles), splits],
                block: 256,
            })
        };
        let kept = [batch, rows, columns];
        if splits == 1 {
            return launch(operands, &kept, 0);
        }
        // Each split writes a partial result, and those are then added up.
        let axes = || kept.iter().flatten();
        let shape: Shape = [splits].into_iter().chain(axes().map(|axis| axis.0)).collect();
        let (layout, mut own) = (Layout::plain(&shape), kept.clone());
        own.iter_mut()
            .flatten()
            .zip(&layout.strides[1..])
            .for_each(|(axis, &stride)| axis.1[0] = stride);
        let room = self.allocate(layout.len() * compute_type.size())?;
        let source = Source::Memory { device: self.id, address: room.address() };
        let partials = Operand { source, dtype: compute_type, layout };
        launch(
            &[std::slice::from_ref(&partials), &operands[1..]].concat(),
            &own,
            partials.layout.len() / splits,
        )?;
        let strides = [0].into_iter().chain(axes().map(|axis| axis.1[0])).collect();
        let out = Operand {
            layout: Layout { offset: operands[0].layout.offset, shape, strides },
            ..operands[0].clone()
        };
        let routine = Routine { name: "value", body: None, ..routine };
        self.reduce(routine, (Join::Total, compute_type), &[out, partials])
    }
}
