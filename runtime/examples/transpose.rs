//! Transposes `in.npy` and `in.h5` in a folder, strip by strip, for `tests/formats`.

use std::error::Error;
use std::path::Path;

use charmeuse::files::{FileError, Format, Input, Output};
use charmeuse::{Callback, Job};
use ndarray::ArrayView2;

const STRIP: usize = 128;

async fn transpose(from: &Path, to: &Path, format: Format) -> Result<(), FileError> {
    let input = Callback::ask(|it| Input::<f64, 2>::open(from, format.clone(), it)).await?;
    let [rows, columns] = input.shape();
    let output = Callback::ask(|it| Output::create(to, format, [columns, rows], it)).await?;
    for first in (0..rows).step_by(STRIP) {
        let size = [STRIP.min(rows - first), columns];
        let strip = Callback::ask(|it| input.read([first, 0], size, it)).await?;
        output.write_view(
            [0, first],
            ArrayView2::from_shape(size, &strip).expect("it has that size").t(),
        );
    }
    Callback::ask(|done| output.close(done)).await
}

fn main() -> Result<(), Box<dyn Error>> {
    let folder =
        std::path::PathBuf::from(std::env::args_os().nth(1).ok_or("usage: transpose FOLDER")?);
    Ok(Job::new().pes(3).processes(3).call::<(), _>(async move |_| {
        transpose(&folder.join("in.npy"), &folder.join("out.npy"), Format::Npy).await?;
        transpose(&folder.join("in.h5"), &folder.join("out.h5"), Format::Hdf5("step/grid".into()))
            .await
    })??)
}
