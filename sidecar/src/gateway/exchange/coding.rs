//! Decodes compressed bodies.

use std::pin::Pin;

use async_compression::tokio::bufread::{BrotliDecoder, GzipDecoder, ZlibDecoder, ZstdDecoder};
use async_compression::zstd::DParameter;
use hyper::HeaderMap;
use hyper::header::CONTENT_ENCODING;
use tokio::io::{AsyncBufRead, AsyncRead};

/// The 8 MiB that RFC 9659 allows zstd's window in HTTP.
const MAX_WINDOW_LOG: u32 = 23;

/// A body's `Content-Encoding`.
#[derive(Clone, Copy, PartialEq)]
pub enum Coding {
    Identity,
    Gzip,
    Deflate,
    Brotli,
    Zstd,
}

impl Coding {
    /// `None` for one that is not known, and for several.
    pub fn of(headers: &HeaderMap) -> Option<Self> {
        let mut coding = Self::Identity;
        for value in headers.get_all(CONTENT_ENCODING) {
            for name in value.to_str().ok()?.split(',') {
                coding = match (name.trim().to_ascii_lowercase().as_str(), coding) {
                    // S3's framing leaves the bytes readable, and so does a charset put here by mistake.
                    ("" | "identity" | "aws-chunked" | "utf-8", _) => coding,
                    ("gzip" | "x-gzip", Self::Identity) => Self::Gzip,
                    ("deflate", Self::Identity) => Self::Deflate,
                    ("br", Self::Identity) => Self::Brotli,
                    ("zstd", Self::Identity) => Self::Zstd,
                    _ => return None,
                };
            }
        }
        Some(coding)
    }

    /// Reads what `coded` stands for. Anything after its end is an error.
    pub fn decode<'a>(
        self,
        coded: impl AsyncBufRead + Send + 'a,
    ) -> Pin<Box<dyn AsyncRead + Send + 'a>> {
        macro_rules! whole {
            ($decoder:expr) => {{
                let mut decoder = $decoder;
                decoder.multiple_members(true);
                Box::pin(decoder)
            }};
        }
        match self {
            Self::Identity => Box::pin(coded),
            Self::Gzip => whole!(GzipDecoder::new(coded)),
            Self::Deflate => whole!(ZlibDecoder::new(coded)),
            Self::Brotli => whole!(BrotliDecoder::new(coded)),
            Self::Zstd => {
                whole!(ZstdDecoder::with_params(
                    coded,
                    &[DParameter::window_log_max(MAX_WINDOW_LOG)]
                ))
            }
        }
    }
}
