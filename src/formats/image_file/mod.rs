//! Decodes JPEG, PNG, BMP, TIFF and WebP to the pixels that OpenCV gives, in RGB order.

mod jpeg;
mod png;
mod tiff;

use crate::base::room;
use crate::base::{Error, Result, bail, ensure, error, settings};
use image::{ImageDecoder, ImageFormat, ImageReader};
use once_cell::sync::Lazy;
use std::fmt::Display;
use std::io::Cursor;

/// Both limits are OpenCV's.
const DEFAULT_PIXEL_LIMIT: usize = 1 << 30;
const MAX_SIDE: usize = 1 << 20;

/// Refuses an image that is too large, before anything is allocated for it.
pub fn check_size(height: usize, width: usize) -> Result<()> {
    static LIMIT: Lazy<usize> =
        Lazy::new(|| settings::get("REMX_MAX_IMAGE_PIXELS").unwrap_or(DEFAULT_PIXEL_LIMIT));
    ensure!(height > 0 && width > 0, "an image of {width}x{height} pixels is empty");
    ensure!(
        height.max(width) <= MAX_SIDE && height * width <= *LIMIT,
        "an image of {width}x{height} is over the limit of {} pixels (REMX_MAX_IMAGE_PIXELS) or \
         of {MAX_SIDE} on a side",
        *LIMIT
    );
    Ok(())
}

/// Rows of pixels, each of `channels` bytes.
pub struct Image {
    pub height: usize,
    pub width: usize,
    pub channels: usize,
    pub bytes: Vec<u8>,
}

impl Image {
    pub fn black(height: usize, width: usize, channels: usize) -> Result<Self> {
        check_size(height, width)?;
        let bytes = room::filled(0, height * width * channels);
        Ok(Self { height, width, channels, bytes })
    }

    fn map_pixels(&self, channels: usize, convert: impl Fn(&[u8], &mut [u8])) -> Result<Self> {
        let mut result = Self::black(self.height, self.width, channels)?;
        let pixels = self.bytes.chunks_exact(self.channels);
        pixels
            .zip(result.bytes.chunks_exact_mut(channels))
            .for_each(|(old, new)| convert(old, new));
        Ok(result)
    }

    /// Alpha is dropped, not blended. Only an image that has alpha can be given four channels.
    fn with_channels(self, channels: usize, grey: impl Fn(&[u8]) -> u8) -> Result<Self> {
        match (self.channels, channels) {
            (old, new) if old == new => Ok(self),
            (2, 4) => {
                self.map_pixels(4, |old, new| new.copy_from_slice(&[0, 0, 0, 1].map(|i| old[i])))
            }
            (old, 4) => bail!("Expected 4 channels, got {old}"),
            (1 | 2, _) => self.map_pixels(channels, |old, new| new.fill(old[0])),
            (_, 1) => self.map_pixels(1, |old, new| new[0] = grey(old)),
            _ => self.map_pixels(3, |old, new| new.copy_from_slice(&old[..3])),
        }
    }

    /// Turns it upright, given the orientation that EXIF numbers from 1 to 8.
    fn upright(self, orientation: u8) -> Result<Self> {
        if orientation <= 1 {
            return Ok(self);
        }
        let Self { height, width, channels, .. } = self;
        let [new_height, new_width] = turned([height, width], orientation);
        let mut result = Self::black(new_height, new_width, channels)?;
        for (index, pixel) in result.bytes.chunks_exact_mut(channels).enumerate() {
            let [y, x] = turned([index / new_width, index % new_width], orientation);
            let y = if matches!(orientation, 3 | 4 | 6 | 7) { height - 1 - y } else { y };
            let x = if matches!(orientation, 2 | 3 | 7 | 8) { width - 1 - x } else { x };
            pixel.copy_from_slice(&self.bytes[(y * width + x) * channels..][..channels]);
        }
        Ok(result)
    }
}

fn turned([y, x]: [usize; 2], orientation: u8) -> [usize; 2] {
    if orientation >= 5 { [x, y] } else { [y, x] }
}

/// The brightness of an RGB pixel, in OpenCV's fixed point.
pub fn luma(pixel: &[u8]) -> u8 {
    let [red, green, blue] = [0, 1, 2].map(|channel| u32::from(pixel[channel]));
    ((red * 4899 + green * 9617 + blue * 1868 + 8192) >> 14) as u8
}

#[cold]
fn invalid(cause: impl Display) -> Error {
    error!("Decoding failed. Invalid image file: {}", cause.to_string().trim())
}

enum Codec<'a> {
    Jpeg(Box<jpeg::Jpeg<'a>>),
    Png(Box<png::Png<'a>>),
    Tiff(Box<tiff::Tiff<'a>>),
    /// With the bits to keep of each channel.
    Other(Box<dyn ImageDecoder + 'a>, [u8; 4]),
}

/// A file whose header has been read, and whose size is within the limit.
pub struct ImageFile<'a> {
    codec: Codec<'a>,
    stored_size: [usize; 2],
    orientation: u8,
}

impl<'a> ImageFile<'a> {
    /// `use_exif` makes it follow the orientation in a JPEG's EXIF data.
    pub fn open(bytes: &'a [u8], use_exif: bool) -> Result<Self> {
        ensure!(!bytes.is_empty(), "Input cannot be an empty buffer");
        let (stored_size, orientation, codec) = match image::guess_format(bytes) {
            Ok(ImageFormat::Jpeg) => {
                let file = Box::new(jpeg::Jpeg::open(bytes)?);
                (file.size, if use_exif { file.orientation() } else { 1 }, Codec::Jpeg(file))
            }
            Ok(ImageFormat::Png) => {
                let file = Box::new(png::Png::open(bytes)?);
                (size_of_image(&file.decoder), 1, Codec::Png(file))
            }
            Ok(ImageFormat::Tiff) => {
                let file = Box::new(tiff::Tiff::open(bytes)?);
                (file.size, file.orientation, Codec::Tiff(file))
            }
            Ok(format @ (ImageFormat::Bmp | ImageFormat::WebP)) => {
                let reader = ImageReader::with_format(Cursor::new(bytes), format);
                let decoder = Box::new(reader.into_decoder().map_err(invalid)?);
                (size_of_image(&*decoder), 1, Codec::Other(decoder, stored_bits(bytes)))
            }
            _ => return Err(invalid("it is not JPEG, PNG, BMP, TIFF or WebP")),
        };
        check_size(stored_size[0], stored_size[1])?;
        Ok(Self { codec, stored_size, orientation })
    }

    /// The height and the width after decoding.
    pub fn size(&self) -> [usize; 2] {
        turned(self.stored_size, self.orientation)
    }

    /// Decodes to 1, 3 or 4 channels.
    pub fn decode(self, channels: usize) -> Result<Image> {
        let image = match self.codec {
            Codec::Jpeg(file) => file.decode(channels)?,
            Codec::Png(file) => file.decode(channels)?,
            Codec::Tiff(file) => file.decode()?,
            Codec::Other(decoder, masks) => {
                let mut image = stored_bytes(decoder)?;
                for pixel in image.bytes.chunks_exact_mut(image.channels) {
                    pixel.iter_mut().zip(masks).for_each(|(value, mask)| *value &= mask);
                }
                image
            }
        };
        image.with_channels(channels, luma)?.upright(self.orientation)
    }
}

fn size_of_image(decoder: &impl ImageDecoder) -> [usize; 2] {
    let (width, height) = decoder.dimensions();
    [height as usize, width as usize]
}

/// With one channel for each byte of a pixel.
fn stored_bytes(decoder: impl ImageDecoder) -> Result<Image> {
    let [height, width] = size_of_image(&decoder);
    let mut image = Image::black(height, width, decoder.color_type().bytes_per_pixel().into())?;
    decoder.read_image(&mut image.bytes).map_err(invalid)?;
    Ok(image)
}

/// OpenCV fills the 5 or 6 bits of a 16-bit BMP up with zeros, where the decoder stretches them.
fn stored_bits(file: &[u8]) -> [u8; 4] {
    let has = |offset: usize, field: &[u8]| {
        file.get(offset..).is_some_and(|rest| rest.starts_with(field))
    };
    let is_16_bit_bmp = has(0, b"BM") && !has(14, &[12]) && has(28, &[16, 0]);
    let has_green_mask = |mask: u32| has(58, &mask.to_le_bytes());
    match (is_16_bit_bmp, has(30, &[3])) {
        (true, true) if has_green_mask(0x7E0) => [0xF8, 0xFC, 0xF8, 0xFF],
        (true, has_masks) if !has_masks || has_green_mask(0x3E0) => [0xF8, 0xF8, 0xF8, 0xFF],
        _ => [0xFF; 4],
    }
}
