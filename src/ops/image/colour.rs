//! Operators that change the values of pixels.

use super::{Draws, check_channels, image_dims, one_image};
use crate::base::params::Params;
use crate::ops::prelude::*;
use crate::tensor::raster::colour::{from_hls, lighting, to_hls};

params! {
    struct Normalize {
        /// The mean of each channel, or one for all.
        mean: Vec<f32> = "[0,0,0,0]",
        /// The standard deviation of each channel, or one for all.
        std: Vec<f32> = "[1,1,1,1]",
    }
}

params! {
    struct Factor {
        /// The least factor.
        min_factor: f32,
        /// The greatest factor.
        max_factor: f32,
    }
}

params! {
    struct Jitter {
        /// How far the factor of brightness may be from 1.
        brightness: f32,
        /// How far the factor of contrast may be from 1.
        contrast: f32,
        /// How far the factor of saturation may be from 1.
        saturation: f32,
        /// How far the hue may move, in turns.
        hue: f32,
    }
}

params! {
    struct Lighting {
        /// The amount of each of the three principal components.
        alpha: Vec<f32>,
    }
}

params! {
    struct RandomLighting {
        /// The standard deviation of the amount of each principal component.
        alpha_std: f32 = "0.0500000007",
    }
}

#[derive(Clone, Copy)]
enum Change {
    Brightness(f32),
    Contrast(f32),
    Saturation(f32),
    /// In turns.
    Hue(f32),
    Lighting([f32; 3]),
}

fn grey(&[red, green, blue]: &[f32; 3]) -> f32 {
    0.299 * red + 0.587 * green + 0.114 * blue
}

impl Change {
    fn apply(self, values: &mut [f32], channels: usize) {
        fn each_colour(pixels: &mut [[f32; 3]], change: impl Fn([f32; 3]) -> [f32; 3]) {
            pixels.iter_mut().for_each(|pixel| *pixel = change(*pixel));
        }
        let pixels = if channels == 3 { values.as_chunks_mut().0 } else { &mut [] };
        match self {
            Self::Saturation(factor) => each_colour(pixels, |rgb| {
                rgb.map(|value| value * factor + grey(&rgb) * (1.0 - factor))
            }),
            Self::Hue(turns) => each_colour(pixels, |rgb| {
                let [hue, lightness, saturation] = to_hls(rgb);
                from_hls([hue + 360.0 * turns, lightness, saturation])
            }),
            Self::Lighting(amounts) => {
                let shift = lighting(amounts);
                each_colour(pixels, |rgb| [0, 1, 2].map(|channel| rgb[channel] + shift[channel]))
            }
            Self::Brightness(factor) => values.iter_mut().for_each(|value| *value *= factor),
            Self::Contrast(factor) => {
                let total: f64 = match channels {
                    3 => values.as_chunks().0.iter().map(|rgb| f64::from(grey(rgb))).sum(),
                    _ => values.iter().map(|&value| f64::from(value)).sum(),
                };
                let shift = (1.0 - factor) * (total / (values.len() / channels) as f64) as f32;
                values.iter_mut().for_each(|value| *value = *value * factor + shift);
            }
        }
    }
}

/// An operator that makes the changes that `choose` gives. As in the original, its gradient passes
/// through unchanged.
fn adjustment<P: Params>(
    op: Op<P>,
    choose: impl Fn(&P, &mut Draws) -> Result<Vec<Change>> + Send + Sync + 'static,
) -> OpDef {
    let straight_through = |_: &P, b: &Backward| {
        b.set(0, b.head(0));
        Ok(())
    };
    op.shapes(one_image).gradient(straight_through).compute(move |p, call| {
        adjust(&choose(p, &mut Draws(call.random.block(0)))?, &call.inputs[0], &call.outputs[0])
    })
}

/// What a cast to `u8` and back gives, in steps that vectorise.
fn as_byte(value: f32) -> f32 {
    const HAS_NO_FRACTION: f32 = 8_388_608.0;
    let limited = if value > 0.0 { value.min(255.0) } else { 0.0 };
    let nearest = limited + HAS_NO_FRACTION - HAS_NO_FRACTION;
    if nearest > limited { nearest - 1.0 } else { nearest }
}

fn adjust(changes: &[Change], image: &Tensor, out: &Tensor) -> Result<()> {
    out.write(|values: &mut [f32]| {
        values.copy_from_slice(&image.read()?);
        for change in changes {
            change.apply(values, image.shape()[2]);
            if image.dtype() == DType::U8 {
                values.iter_mut().for_each(|value| *value = as_byte(*value));
            }
        }
        Ok(())
    })
}

fn by_random_factor(
    names: [&'static str; 2],
    about: &'static str,
    change: fn(f32) -> Change,
) -> OpDef {
    adjustment(Op::<Factor>::new(names[0], about).aliases(&names[1..]).random(), move |p, draws| {
        ensure!(p.min_factor >= 0.0 && p.max_factor >= 0.0, "a factor must not be negative");
        Ok(vec![change(draws.between(p.min_factor, p.max_factor))])
    })
}

fn jitter(p: &Jitter, draws: &mut Draws) -> Result<Vec<Change>> {
    let mut amount = |reach: f32| (reach > 0.0).then(|| draws.around_zero(reach));
    let changes = [
        amount(p.brightness).map(|amount| Change::Brightness(1.0 + amount)),
        amount(p.contrast).map(|amount| Change::Contrast(1.0 + amount)),
        amount(p.saturation).map(|amount| Change::Saturation(1.0 + amount)),
        amount(p.hue).map(Change::Hue),
    ];
    let mut changes: Vec<_> = changes.into_iter().flatten().collect();
    draws.shuffle(&mut changes);
    Ok(changes)
}

/// Whether a list has a value for each channel. The defaults have four equal ones.
fn fits_channels(values: &[f32], channels: i64) -> bool {
    let is_uniform = values.len() == 4 && values.iter().all(|value| *value == values[0]);
    values.len() == 1 || values.len() as i64 == channels || is_uniform
}

/// The values as a tensor that broadcasts over the planes of `like`.
fn per_channel(values: &[f32], like: &Tensor) -> Result<Tensor> {
    let channels = like.shape()[like.rank() - 3];
    let dtype = if like.dtype() == DType::F64 { DType::F64 } else { DType::F32 };
    let tensor = like.scratch(&[channels, 1, 1], dtype)?;
    tensor.write(|slots: &mut [f32]| {
        slots.iter_mut().zip(values.iter().cycle()).for_each(|(slot, value)| *slot = *value);
        Ok(())
    })?;
    tensor.broadcast_to(like.shape())
}

fn normalize(p: &Normalize, call: &Call) -> Result<()> {
    let image = &call.inputs[0];
    let (mean, deviation) = (per_channel(&p.mean, image)?, per_channel(&p.std, image)?);
    call.outputs[0].write_through_plain(mean.dtype(), |out| {
        out.zip(Binary::Sub, &image.to_dtype(mean.dtype())?, &mean)?;
        out.zip(Binary::Div, out, &deviation)
    })
}

pub fn ops() -> Vec<OpDef> {
    vec![
        Op::<()>::new(
            "_image_to_tensor",
            "Moves the channels before the rows, and divides by 255.",
        )
        .aliases(&["_npx__image_to_tensor"])
        .shapes(|_, inputs, outputs| {
            let Some(mut dims) = image_dims(&inputs[0])? else { return Ok(()) };
            let first = dims.len() - 3;
            dims[first..].rotate_right(1);
            outputs[0].merge(&dims)
        })
        .types(|_, _, outputs| infer::set_type(&mut outputs[0], DType::F32))
        .gradient(|_, b| {
            let (head, rank) = (b.head(0), b.head(0).shape().len());
            b.set(0, head.zip(Binary::Div, head.constant(255.0)).move_axis(rank - 3, rank - 1));
            Ok(())
        })
        .compute(|_, call| {
            let (image, out) = (&call.inputs[0], &call.outputs[0]);
            out.assign(&image.move_axis(image.rank() - 1, image.rank() - 3))?;
            out.zip(Binary::Div, out, &out.constant(255.0)?)
        }),
        Op::<Normalize>::new(
            "_image_normalize",
            "Subtracts a mean from each channel of a tensor, and divides by a standard deviation.",
        )
        .aliases(&["_npx__image_normalize"])
        .shapes(|p, inputs, outputs| {
            infer::unify(inputs, outputs)?;
            let Some(dims) = image_dims(&inputs[0])? else { return Ok(()) };
            let channels = dims[dims.len() - 3];
            check_channels(channels)?;
            let fit = fits_channels(&p.mean, channels) && fits_channels(&p.std, channels);
            ensure!(fit || channels == UNKNOWN, "mean and std must have 1 or {channels} elements");
            Ok(())
        })
        .gradient(|p, b| {
            let deviation = p.std.clone();
            let divide = move |out: &Tensor, inputs: &[Tensor]| {
                out.zip(Binary::Div, &inputs[0], &per_channel(&deviation, out)?)
            };
            let head = b.head(0);
            b.set(
                0,
                head.linear(
                    "_backward_image_normalize",
                    &[],
                    &head.shape(),
                    divide.clone(),
                    divide,
                ),
            );
            Ok(())
        })
        .compute(normalize),
        by_random_factor(
            ["_image_random_brightness", "_npx__image_random_brightness"],
            "Multiplies an image by a random factor.",
            Change::Brightness,
        ),
        by_random_factor(
            ["_image_random_contrast", "_npx__image_random_contrast"],
            "Multiplies each value's distance from the image's mean grey by a random factor.",
            Change::Contrast,
        ),
        by_random_factor(
            ["_image_random_saturation", "_npx__image_random_saturation"],
            "Multiplies each value's distance from its pixel's grey by a random factor.",
            Change::Saturation,
        ),
        by_random_factor(
            ["_image_random_hue", "_npx__image_random_hue"],
            "Turns the hue of an image by a random number of turns.",
            Change::Hue,
        ),
        adjustment(
            Op::new(
                "_image_random_color_jitter",
                "Changes brightness, contrast, saturation and hue at random, in a random order.",
            )
            .aliases(&["_npx__image_random_color_jitter"])
            .random(),
            jitter,
        ),
        adjustment(
            Op::<Lighting>::new("_image_adjust_lighting", "Adds principal components of colour.")
                .aliases(&["_npx__image_adjust_lighting"]),
            |p, _| match p.alpha.first_chunk() {
                Some(&amounts) => Ok(vec![Change::Lighting(amounts)]),
                None => bail!("alpha must have 3 elements"),
            },
        ),
        adjustment(
            Op::<RandomLighting>::new(
                "_image_random_lighting",
                "Adds random amounts of the principal components of colour.",
            )
            .aliases(&["_npx__image_random_lighting"])
            .random(),
            |p, draws| Ok(vec![Change::Lighting([(); 3].map(|()| draws.normal(p.alpha_std)))]),
        ),
    ]
}
