//! The last step of an image iterator: from rows of pixels to normalized planes.

use super::image_params::{DetectionNormalization, Normalization};
use crate::base::params::{Pairs, Params};
use crate::base::{Element, Result};
use crate::formats::image_file::Image;
use crate::ops::image::Draws;

pub trait Pixel: Element {
    fn normalized(value: u8, mean: f32, factor: f32, shift: f32) -> Self;
}

impl Pixel for f32 {
    #[inline(always)]
    fn normalized(value: u8, mean: f32, factor: f32, shift: f32) -> f32 {
        (f32::from(value) - mean) * factor + shift
    }
}

impl Pixel for u8 {
    #[inline(always)]
    fn normalized(value: u8, _: f32, _: f32, _: f32) -> u8 {
        value
    }
}

impl Pixel for i8 {
    #[inline(always)]
    fn normalized(value: u8, mean: f32, _: f32, _: f32) -> i8 {
        (f32::from(value) - mean.round()) as i8
    }
}

pub struct Normalizer {
    /// The file of the mean image, or empty.
    pub mean_path: String,
    /// Planes that take the place of `means`.
    pub mean_image: Option<Vec<f32>>,
    means: [f32; 4],
    deviations: [f32; 4],
    scale: f32,
    mirror_chance: f32,
    contrast: f32,
    illumination: f32,
}

impl Normalizer {
    pub fn new(pairs: &Pairs) -> Result<Self> {
        let p = Normalization::read(pairs)?;
        Ok(Self {
            mean_path: p.mean_img,
            mean_image: None,
            means: [p.mean_r, p.mean_g, p.mean_b, p.mean_a],
            deviations: [p.std_r, p.std_g, p.std_b, p.std_a],
            scale: p.scale,
            mirror_chance: if p.mirror { 1.0 } else { f32::from(p.rand_mirror) / 2.0 },
            contrast: p.max_random_contrast,
            illumination: p.max_random_illumination,
        })
    }

    /// Here the means of the channels take precedence over a mean image.
    pub fn for_detection(pairs: &Pairs) -> Result<Self> {
        let p = DetectionNormalization::read(pairs)?;
        let means = [p.mean_r, p.mean_g, p.mean_b, p.mean_a];
        let deviations = [p.std_r, p.std_g, p.std_b, p.std_a];
        Ok(Self {
            mean_path: if means == [0.0; 4] { p.mean_img } else { String::new() },
            means,
            deviations: deviations.map(|deviation| if deviation > 0.0 { deviation } else { 1.0 }),
            scale: p.scale,
            ..Self::new(&[])?
        })
    }

    /// Writes planes of `size`. An image that is smaller lies at their top left, among zeros.
    pub fn write<T: Pixel>(
        &self,
        image: &Image,
        size: [usize; 2],
        draws: &mut Draws,
        out: &mut [T],
    ) {
        let is_mirrored = draws.chance(self.mirror_chance);
        let factor = (1.0 + draws.around_zero(self.contrast)) * self.scale;
        let shift = draws.around_zero(self.illumination) * self.scale;
        let Image { width, channels, .. } = *image;
        if [image.height, width] != size {
            out.fill(T::default());
        }
        for (channel, plane) in out.chunks_exact_mut(size[0] * size[1]).enumerate() {
            let (factor, shift) =
                (factor / self.deviations[channel], shift / self.deviations[channel]);
            let constant_means = vec![self.means[channel]; width];
            let rows =
                image.bytes.chunks_exact(width * channels).zip(plane.chunks_exact_mut(size[1]));
            for (y, (row, out)) in rows.enumerate() {
                let means = match &self.mean_image {
                    Some(planes) => &planes[(channel * size[0] + y) * size[1]..],
                    None => &constant_means[..],
                };
                let values = row.chunks_exact(channels).map(|pixel| pixel[channel]);
                for ((out, value), &mean) in out.iter_mut().zip(values).zip(means) {
                    *out = T::normalized(value, mean, factor, shift);
                }
                if is_mirrored {
                    out[..width].reverse();
                }
            }
        }
    }
}
