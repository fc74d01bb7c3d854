//! Operators that resize, crop, flip and frame images.

use super::{Draws, check_channels, image_dims, one_image};
use crate::base::Layout;
use crate::engine;
use crate::formats::image_file::check_size;
use crate::ops::prelude::*;
use crate::tensor::raster::{self, Border, Interpolation, Raster, Region, Sample};

params! {
    struct ResizeTo {
        /// The new width.
        w: i32,
        /// The new height.
        h: i32,
        /// 0 is nearest, 1 bilinear, 2 bicubic, 3 area and 4 Lanczos.
        interp: i32 = "1",
    }
}

params! {
    struct Resize {
        /// The new width and height, or one number for both.
        size: Tuple = "[]",
        /// Makes one number in `size` the shorter side, and keeps the proportions.
        keep_ratio: bool = "0",
        /// 0 is nearest, 1 bilinear, 2 bicubic, 3 area and 4 Lanczos.
        interp: i32 = "1",
    }
}

params! {
    struct Crop {
        /// The left edge.
        x: i32,
        /// The top edge.
        y: i32,
        /// The width of the result.
        width: i32,
        /// The height of the result.
        height: i32,
    }
}

params! {
    struct Frame {
        /// Rows to add above.
        top: i32,
        /// Rows to add below.
        bot: i32,
        /// Columns to add on the left.
        left: i32,
        /// Columns to add on the right.
        right: i32,
        /// 0 is a constant, 1 repeats the edge, 2 reflects, 3 wraps, and 4 reflects past the edge.
        r#type: i32 = "0",
        /// The constant of every channel but alpha.
        value: f64 = "0",
        /// The constant of each channel, in place of `value`.
        values: Vec<f64> = "[]",
    }
}

/// The height and width at which an image keeps its proportions and has this shorter side.
pub fn with_shorter_side(size: [usize; 2], side: usize) -> [usize; 2] {
    let shorter = size[0].min(size[1]).max(1);
    size.map(|extent| extent.saturating_mul(side) / shorter)
}

/// The output is the input with another height and width. `size` is given the old ones.
fn set_size(
    inputs: &[PartialShape],
    outputs: &mut [PartialShape],
    size: impl FnOnce([i64; 2], i64) -> Result<[i64; 2]>,
) -> Result<()> {
    let Some(mut dims) = image_dims(&inputs[0])? else { return Ok(()) };
    let [.., height, width, channels] = &mut dims[..] else { unreachable!() };
    [*height, *width] = size([*height, *width], *channels)?;
    outputs[0].merge(&dims)
}

fn resized_size(size: [i64; 2], interp: i32) -> Result<[i64; 2]> {
    Interpolation::from_code(interp)?;
    ensure!(size[0] > 0 && size[1] > 0, "the new width and height must be greater than 0");
    check_size(size[0] as usize, size[1] as usize).map(|()| size)
}

impl Resize {
    fn new_size(&self, old: [i64; 2]) -> Result<[i64; 2]> {
        let size = match *self.size {
            [side] if self.keep_ratio && side > 0 => {
                if old.contains(&UNKNOWN) {
                    return Ok([UNKNOWN; 2]);
                }
                with_shorter_side(old.map(|n| n as usize), side as usize).map(|n| n as i64)
            }
            [side] => [side, side],
            [width, height] => [height, width],
            _ => bail!("size must have 1 or 2 elements, but is {}", show(&self.size)),
        };
        resized_size(size, self.interp)
    }
}

fn last_three(tensor: &Tensor) -> [usize; 3] {
    *tensor.shape().last_chunk().expect("inference has checked the rank")
}

fn resize_as<T: Sample>(call: &Call, how: Interpolation, finish: fn(&mut [T])) -> Result<()> {
    let (old, new) = (last_three(&call.inputs[0]), last_three(&call.outputs[0]));
    check_size(old[0], old[1])?;
    let (images, size) = (call.inputs[0].read::<T>()?, [new[0], new[1]]);
    let (images, old_len, new_len) = (&*images, old.iter().product(), new.iter().product());
    call.outputs[0].write(|out: &mut [T]| {
        engine::parallel_chunks(out, new_len, old_len + new_len, |index, out| {
            let image = Raster::new(&images[index * old_len..][..old_len], old);
            raster::resize(image, size, Region::all(size), how, out)
                .expect("the sizes are checked");
            finish(out);
        });
        Ok(())
    })
}

fn resize(call: &Call, interp: i32) -> Result<()> {
    let how = Interpolation::from_code(interp)?;
    match call.inputs[0].dtype() {
        DType::U8 => resize_as::<u8>(call, how, |_| {}),
        DType::F64 => resize_as::<f64>(call, how, |_| {}),
        dtype if dtype.is_float() => resize_as::<f32>(call, how, |_| {}),
        DType::I8 => resize_as::<f32>(call, how, |values| {
            values
                .iter_mut()
                .for_each(|value| *value = value.round_ties_even().clamp(-128.0, 127.0))
        }),
        _ => resize_as::<f64>(call, how, |values| {
            values.iter_mut().for_each(|value| *value = value.round_ties_even())
        }),
    }
}

impl Crop {
    fn new_size(&self, old: [i64; 2], channels: i64) -> Result<[i64; 2]> {
        check_channels(channels)?;
        for (start, len, extent) in [(self.y, self.height, old[0]), (self.x, self.width, old[1])] {
            let end = i64::from(start) + i64::from(len);
            ensure!(
                start >= 0 && len > 0 && (extent == UNKNOWN || end <= extent),
                "the crop from {start} to {end} is empty or outside a side of {extent} pixels"
            );
        }
        Ok([self.height.into(), self.width.into()])
    }

    fn region(&self, image: &Layout) -> Layout {
        let rows = image.shape.len() - 3;
        let band = image.slice(rows, self.y as usize, self.height as usize, 1);
        band.slice(rows + 1, self.x as usize, self.width as usize, 1)
    }
}

impl Frame {
    fn new_size(&self, [height, width]: [i64; 2]) -> Result<[i64; 2]> {
        let margins = [self.top, self.bot, self.left, self.right];
        ensure!(margins.iter().all(|&margin| margin >= 0), "a margin must not be negative");
        let grown = |extent: i64, before: i32, after: i32| match extent {
            UNKNOWN => UNKNOWN,
            _ => extent.saturating_add(i64::from(before) + i64::from(after)),
        };
        Ok([grown(height, self.top, self.bot), grown(width, self.left, self.right)])
    }

    fn constant(&self, image: &Tensor) -> Result<Tensor> {
        let (channels, dtype) = (last_three(image)[2], image.dtype());
        let value = |channel: usize| match self.values.get(channel) {
            Some(&value) => value,
            None if self.values.is_empty() && (channel, channels) != (3, 4) => self.value,
            None => 0.0,
        };
        let nearest = |value: f64| match dtype {
            _ if dtype.is_float() => value,
            DType::U8 => value.round_ties_even().clamp(0.0, 255.0),
            _ => value.round_ties_even(),
        };
        let pixel = image.scratch(&[channels], dtype)?;
        pixel.write(|pixel: &mut [f64]| {
            pixel.iter_mut().enumerate().for_each(|(i, slot)| *slot = nearest(value(i)));
            Ok(())
        })?;
        Ok(pixel)
    }

    fn run(&self, call: &Call) -> Result<()> {
        let (image, out) = (call.inputs[0].to_host()?, &call.outputs[0]);
        let image = image.to_plain(image.dtype())?;
        let (constant, pixels) = (self.constant(&image)?.bytes(), image.bytes());
        // OpenCV's flag not to look outside a region means nothing for a whole image.
        const ISOLATED: i32 = 16;
        let border = match self.r#type & !ISOLATED {
            0 => Border::Pixel(&constant),
            _ if image.len() == 0 => bail!("an empty image can only have a constant border"),
            1 => Border::Replicate,
            2 => Border::Reflect,
            3 => Border::Wrap,
            4 => Border::ReflectPastEdge,
            other => bail!("the border type {other} is not one of 0 to 4"),
        };
        let [height, width, _] = last_three(&image);
        let image = Raster::new(&pixels, [height, width, constant.len()]);
        let corner = [self.top as usize, self.left as usize];
        out.write_on_host(|out| {
            out.with_bytes_mut(|bytes| border.surround(image, corner, out.shape()[1], bytes));
            Ok(())
        })
    }
}

fn flipped(image: &Layout, axis: usize) -> Layout {
    let extent = image.shape[axis];
    image.slice(axis, extent.saturating_sub(1), extent, -1)
}

fn flip(name: &'static str, alias: &'static str, about: &'static str, axis: usize) -> OpDef {
    Op::<()>::new(name, about)
        .aliases(&[alias])
        .shapes(one_image)
        .gradient(move |_, b| {
            b.set(0, b.head(0).part(move |image| flipped(image, axis)));
            Ok(())
        })
        .view(move |_, image, _, _| Ok(image.with_layout(flipped(image.layout(), axis))))
}

fn flip_if(is_flipped: bool, axis: usize, image: &Tensor, out: &Tensor) -> Result<()> {
    let layout = if is_flipped { flipped(image.layout(), axis) } else { image.layout().clone() };
    out.assign(&image.with_layout(layout))
}

/// A hidden output tells the gradient what was drawn.
fn random_flip(name: &'static str, alias: &'static str, about: &'static str, axis: usize) -> OpDef {
    Op::<()>::new(name, about)
        .aliases(&[alias])
        .random()
        .outputs(&["output", "flipped"], |_| 1)
        .shapes(|p, inputs, outputs| {
            outputs[1].merge(&[1])?;
            one_image(p, inputs, outputs)
        })
        .gradient(move |_, b| {
            let again = move |out: &Tensor, inputs: &[Tensor]| {
                flip_if(inputs[1].read::<f32>()?[0] != 0.0, axis, &inputs[0], out)
            };
            let (head, drawn) = (b.head(0), [b.output(1)]);
            b.set(
                0,
                head.linear("_backward_image_random_flip", &drawn, &head.shape(), again, again),
            );
            Ok(())
        })
        .compute(move |_, call| {
            let is_flipped = Draws(call.random.block(0)).chance(0.5);
            call.outputs[1..].iter().try_for_each(|drawn| drawn.fill(f64::from(is_flipped)))?;
            flip_if(is_flipped, axis, &call.inputs[0], &call.outputs[0])
        })
}

pub fn ops() -> Vec<OpDef> {
    vec![
        Op::<ResizeTo>::new("_cvimresize", "Resizes an image by OpenCV's rules.")
            .aliases(&["_npi_cvimresize"])
            .inputs(&["src"])
            .advertise("src", Some("NDArray"))
            .shapes(|p, inputs, outputs| {
                set_size(inputs, outputs, |_, _| resized_size([p.h.into(), p.w.into()], p.interp))
            })
            .compute(|p, call| resize(call, p.interp)),
        Op::<Resize>::new("_image_resize", "Resizes an image, or a batch, by OpenCV's rules.")
            .aliases(&["_npx__image_resize"])
            .shapes(|p, inputs, outputs| set_size(inputs, outputs, |old, _| p.new_size(old)))
            .compute(|p, call| resize(call, p.interp)),
        Op::<Crop>::new("_image_crop", "Cuts a rectangle out of an image, or out of a batch.")
            .aliases(&["_npx__image_crop"])
            .shapes(|p, inputs, outputs| {
                set_size(inputs, outputs, |old, channels| p.new_size(old, channels))
            })
            .gradient(|p, b| {
                let p = p.clone();
                b.set(0, b.head(0).placed_in(&b.input(0).shape(), move |image| p.region(image)));
                Ok(())
            })
            .view(|p, image, _, _| Ok(image.with_layout(p.region(image.layout())))),
        Op::<Frame>::new("_cvcopyMakeBorder", "Puts a border around an image.")
            .inputs(&["src"])
            .advertise("src", Some("NDArray"))
            .shapes(|p, inputs, outputs| {
                infer::with_rank(&inputs[0], 3, "an image")?;
                set_size(inputs, outputs, |old, _| p.new_size(old))
            })
            .compute(Frame::run),
        flip("_image_flip_left_right", "_npx__image_flip_left_right", "Mirrors an image.", 1),
        flip(
            "_image_flip_top_bottom",
            "_npx__image_flip_top_bottom",
            "Reverses an image's rows.",
            0,
        ),
        random_flip(
            "_image_random_flip_left_right",
            "_npx__image_random_flip_left_right",
            "Mirrors an image half of the time.",
            1,
        ),
        random_flip(
            "_image_random_flip_top_bottom",
            "_npx__image_random_flip_top_bottom",
            "Reverses an image's rows half of the time.",
            0,
        ),
    ]
}
