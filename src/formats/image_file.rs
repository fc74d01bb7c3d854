//! Decodes JPEG, PNG, BMP, TIFF and WebP to the pixels that OpenCV gives, in RGB order.

use crate::base::room;
use crate::base::{Error, Result, bail, ensure, error, settings};
use image::metadata::Orientation;
use image::{ColorType, ImageDecoder, ImageFormat, ImageReader};
use once_cell::sync::Lazy;
use std::fmt::Display;
use std::io::Cursor;
use zune_jpeg::JpegDecoder;
use zune_jpeg::zune_core::{bytestream::ZCursor, colorspace::ColorSpace, options::DecoderOptions};

const DEFAULT_PIXEL_LIMIT: usize = 1 << 28;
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
    fn with_channels(self, channels: usize, grey: fn(&[u8]) -> u8) -> Result<Self> {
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

/// OpenCV leaves this to libpng, which rounds down.
fn png_luma(pixel: &[u8]) -> u8 {
    let [red, green, blue] = [0, 1, 2].map(|channel| u32::from(pixel[channel]));
    ((red * 9797 + green * 19234 + blue * 3737) >> 15) as u8
}

#[cold]
fn invalid(cause: impl Display) -> Error {
    error!("Decoding failed. Invalid image file: {}", cause.to_string().trim())
}

type Jpeg<'a> = JpegDecoder<ZCursor<&'a [u8]>>;

enum Codec<'a> {
    Jpeg(Box<Jpeg<'a>>, &'a [u8]),
    Other(Box<dyn ImageDecoder + 'a>, ImageFormat),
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
        let file = match image::guess_format(bytes) {
            Ok(ImageFormat::Jpeg) => Self::open_jpeg(bytes, use_exif)?,
            Ok(format) if format.reading_enabled() => Self::open_other(bytes, format)?,
            _ => return Err(invalid("it is not JPEG, PNG, BMP, TIFF or WebP")),
        };
        check_size(file.stored_size[0], file.stored_size[1])?;
        Ok(file)
    }

    fn open_jpeg(bytes: &'a [u8], use_exif: bool) -> Result<Self> {
        let decoder = jpeg_decoder(bytes)?;
        let (width, height) = decoder.dimensions().ok_or_else(|| invalid("it has no size"))?;
        let exif = decoder.exif().filter(|_| use_exif);
        let orientation = exif.and_then(|exif| Orientation::from_exif_chunk(exif));
        let orientation = orientation.map_or(1, Orientation::to_exif);
        Ok(Self {
            codec: Codec::Jpeg(Box::new(decoder), bytes),
            stored_size: [height, width],
            orientation,
        })
    }

    fn open_other(bytes: &'a [u8], format: ImageFormat) -> Result<Self> {
        let reader = ImageReader::with_format(Cursor::new(bytes), format);
        let decoder = reader.into_decoder().map_err(invalid)?;
        let (width, height) = decoder.dimensions();
        let stored_size = [height as usize, width as usize];
        Ok(Self { codec: Codec::Other(Box::new(decoder), format), stored_size, orientation: 1 })
    }

    /// The height and the width after decoding.
    pub fn size(&self) -> [usize; 2] {
        turned(self.stored_size, self.orientation)
    }

    /// Decodes to 1, 3 or 4 channels.
    pub fn decode(self, channels: usize) -> Result<Image> {
        let image = match self.codec {
            Codec::Jpeg(mut decoder, bytes) => {
                decode_jpeg(&mut decoder, self.stored_size, channels)
                    .or_else(|error| {
                        decode_unterminated(bytes, self.stored_size, channels).ok_or(error)
                    })?
                    .with_channels(channels, luma)
            }
            Codec::Other(decoder, format) => decode_other(decoder, self.stored_size)?
                .with_channels(channels, if format == ImageFormat::Png { png_luma } else { luma }),
        };
        image?.upright(self.orientation)
    }
}

fn jpeg_decoder(bytes: &[u8]) -> Result<Jpeg<'_>> {
    let options = DecoderOptions::default().set_max_width(MAX_SIDE).set_max_height(MAX_SIDE);
    // Stray bytes between segments are common and harmless, which only strict mode refuses.
    let options = options.set_strict_mode(false);
    let mut decoder = JpegDecoder::new_with_options(ZCursor::new(bytes), options);
    decoder.decode_headers().map_err(invalid)?;
    Ok(decoder)
}

/// Some writers leave out the end marker. No pixel is missing from such a file if what is put in
/// the marker's place makes no difference.
fn decode_unterminated(bytes: &[u8], size: [usize; 2], channels: usize) -> Option<Image> {
    const END_MARKER: &[u8] = b"\xFF\xD9";
    let decode = |filler: u8| {
        let completed = [bytes, &[filler; 64], END_MARKER].concat();
        decode_jpeg(&mut jpeg_decoder(&completed).ok()?, size, channels).ok()
    };
    let image = decode(0x00)?;
    (image.bytes == decode(0xAA)?.bytes).then_some(image)
}

fn decode_jpeg(decoder: &mut Jpeg, [height, width]: [usize; 2], channels: usize) -> Result<Image> {
    let space = match decoder.input_colorspace() {
        Some(ColorSpace::CMYK | ColorSpace::YCCK) => ColorSpace::CMYK,
        Some(ColorSpace::YCbCr) if channels == 1 => ColorSpace::Luma,
        Some(ColorSpace::Luma) => ColorSpace::Luma,
        _ => ColorSpace::RGB,
    };
    decoder.set_options(decoder.options().jpeg_set_out_colorspace(space));
    // Otherwise what is missing from a file that was cut short would silently be grey.
    decoder.set_incremental_mode(true);
    let mut image = Image::black(height, width, space.num_components())?;
    decoder.decode_into(&mut image.bytes).map_err(invalid)?;
    if space != ColorSpace::CMYK {
        return Ok(image);
    }
    // Adobe stores the inks inverted, so 255 is white.
    image.map_pixels(3, |inks, rgb| {
        let key = u32::from(inks[3]);
        for (value, &ink) in rgb.iter_mut().zip(inks) {
            *value = (key - (((255 - u32::from(ink)) * key) >> 8)) as u8;
        }
    })
}

fn decode_other(decoder: Box<dyn ImageDecoder + '_>, [height, width]: [usize; 2]) -> Result<Image> {
    let colour = decoder.color_type();
    let channels = usize::from(colour.channel_count());
    let is_float = matches!(colour, ColorType::Rgb32F | ColorType::Rgba32F);
    ensure!(!is_float, "images with floating-point samples are not supported");
    let mut image = Image::black(height, width, colour.bytes_per_pixel().into())?;
    decoder.read_image_boxed(&mut image.bytes).map_err(invalid)?;
    if image.channels == channels {
        return Ok(image);
    }
    image.map_pixels(channels, |wide, narrow| {
        for (value, &sample) in narrow.iter_mut().zip(wide.as_chunks().0) {
            *value = (u16::from_ne_bytes(sample) >> 8) as u8;
        }
    })
}
