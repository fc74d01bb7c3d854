//! PNG, as libpng decodes it for OpenCV.

use super::{Image, invalid, stored_bytes};
use crate::base::Result;
use image::codecs::png::PngDecoder;
use image::{ImageDecoder, Limits};
use std::io::Cursor;

/// Of red, green and blue in grey, out of 2^15.
const WEIGHTS: [u32; 3] = [9797, 19234, 3737];

pub struct Png<'a> {
    pub decoder: PngDecoder<Cursor<&'a [u8]>>,
    bytes: &'a [u8],
}

impl<'a> Png<'a> {
    pub fn open(bytes: &'a [u8]) -> Result<Self> {
        let decoder = PngDecoder::with_limits(Cursor::new(bytes), Limits::default());
        Ok(Self { decoder: decoder.map_err(invalid)?, bytes })
    }

    /// None if it is too close to 1 to matter.
    fn gamma(&self) -> Option<f64> {
        let reader = png::Decoder::new(Cursor::new(self.bytes)).read_info().ok()?;
        let gamma = f64::from(reader.info().gamma()?.into_scaled()) / 100_000.0;
        (gamma > 0.0 && (gamma - 1.0).abs() > 0.05).then_some(gamma)
    }

    pub fn decode(self, channels: usize) -> Result<Image> {
        let stored_channels = usize::from(self.decoder.color_type().channel_count());
        let to_grey = channels == 1 && stored_channels >= 3;
        let gamma = if to_grey { self.gamma() } else { None };
        let mut image = stored_bytes(self.decoder)?;
        if image.channels > stored_channels {
            let sample = |pixel: &[u8], at: usize| u16::from_ne_bytes(pixel.as_chunks().0[at]);
            if to_grey && gamma.is_none() {
                return image.map_pixels(1, |pixel, grey| {
                    let sum = weighted(|channel| sample(pixel, channel).into());
                    grey[0] = ((sum + (1 << 14)) >> 23) as u8;
                });
            }
            image = image.map_pixels(stored_channels, |wide, narrow| {
                (0..).zip(narrow).for_each(|(at, value)| *value = (sample(wide, at) >> 8) as u8);
            })?;
        }
        let Some(gamma) = gamma else {
            let grey = |pixel: &[u8]| (weighted(|channel| pixel[channel].into()) >> 15) as u8;
            return image.with_channels(channels, grey);
        };
        // In a file that gives its gamma, the channels are mixed as amounts of light.
        let [to_light, to_level] = [1.0 / gamma, gamma].map(|power| -> [u8; 256] {
            std::array::from_fn(|level| {
                (255.0 * libm::pow(level as f64 / 255.0, power)).round() as u8
            })
        });
        image.with_channels(1, |pixel| {
            let light = weighted(|channel| to_light[usize::from(pixel[channel])].into());
            let is_grey = pixel[0] == pixel[1] && pixel[1] == pixel[2];
            if is_grey { pixel[0] } else { to_level[(light as usize + (1 << 14)) >> 15] }
        })
    }
}

fn weighted(sample: impl Fn(usize) -> u32) -> u32 {
    (0..3).map(|channel| WEIGHTS[channel] * sample(channel)).sum()
}
