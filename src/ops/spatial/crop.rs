//! Crop.

use super::{extents, pair};
use crate::base::Layout;
use crate::ops::prelude::*;

params! {
    struct CropParams {
        /// 1 to crop to h_w, or 2 to crop to the height and width of a second input.
        num_args: i32,
        /// The row and column of the first pixel that is kept.
        offset: Tuple = "[0,0]",
        /// The height and width of the result.
        h_w: Tuple = "[0,0]",
        /// Keep the middle, and ignore offset.
        center_crop: bool = "0",
    }
}

fn shapes(p: &CropParams, inputs: &mut [PartialShape], outputs: &mut [PartialShape]) -> Result<()> {
    let [batch, channels, height, width] = extents(&inputs[0], "data")?;
    let kept = match inputs {
        [_] => pair(&p.h_w, 1, "h_w")?,
        [_, like] => extents(like, "the second input").map(|[_, _, h, w]| [h, w])?,
        _ => bail!("num_args must be 1 or 2, but is {}", p.num_args),
    };
    let offset = if p.center_crop { [0, 0] } else { pair(&p.offset, 0, "offset")? };
    for (axis, extent) in [height, width].into_iter().enumerate() {
        let fits = extent == UNKNOWN || kept[axis] <= extent - offset[axis];
        ensure!(fits, "cannot crop {} at {} out of {}", show(&kept), show(&offset), inputs[0]);
    }
    outputs[0].merge(&[batch, channels, kept[0], kept[1]])
}

/// The window of `shape`.
fn window(p: &CropParams, data: &Layout, shape: &[usize]) -> Layout {
    (2..4).fold(data.clone(), |layout, axis| {
        let start = match p.center_crop {
            true => (data.shape[axis] - shape[axis]) / 2,
            false => p.offset[axis - 2] as usize,
        };
        layout.slice(axis, start, shape[axis], 1)
    })
}

fn gradient(p: &CropParams, b: &Backward) -> Result<()> {
    let (p, shape) = (p.clone(), b.head(0).shape());
    b.set(0, b.head(0).placed_in(&b.input(0).shape(), move |data| window(&p, data, &shape)));
    Ok(())
}

pub fn ops() -> Vec<OpDef> {
    vec![
        Op::<CropParams>::new("Crop", "Cuts a window out of each image.")
            .inputs(&["data[]"])
            .advertise("data", Some("Symbol or Symbol[]"))
            .numbered_inputs("arg", |p| p.num_args as usize)
            .counts_its_inputs()
            .shapes(shapes)
            .gradient(gradient)
            .view(|p, data, shape, _| Ok(data.with_layout(window(p, data.layout(), shape)))),
    ]
}
