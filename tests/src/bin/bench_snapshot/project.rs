//! Makes a tree that is shaped like a source project.

use std::fs;
use std::path::Path;

use anyhow::Result;

const FILES_PER_FOLDER: usize = 10;

/// Makes `files` files under ten top folders, and returns their size. No two have the same contents. Sizes are spread
/// evenly over the powers of two from 64 bytes to 32 KiB, and one in 10,000 has 4 MiB.
pub fn make(root: &Path, files: usize) -> Result<u64> {
    let (mut rng, mut total) = (fastrand::Rng::with_seed(1), 0);
    let mut bytes = vec![0; 4 << 20];
    for number in 0..files / FILES_PER_FOLDER {
        let folder = root.join(format!("{}/package-{}/module-{number}", number % 10, number / 200));
        fs::create_dir_all(&folder)?;
        for index in 0..FILES_PER_FOLDER {
            let is_large = (number * FILES_PER_FOLDER + index).is_multiple_of(10_000);
            let size = if is_large { bytes.len() } else { (6.0 + 9.0 * rng.f64()).exp2() as usize };
            rng.fill(&mut bytes[..size]);
            fs::write(folder.join(format!("source-{index}.rs")), &bytes[..size])?;
            total += size as u64;
        }
    }
    Ok(total)
}
