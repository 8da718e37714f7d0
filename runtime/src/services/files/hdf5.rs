//! HDF5's library lays a file out and says where a dataset is. The aggregators then write and read the elements
//! themselves, so a serial build of the library will do.

use std::io;
use std::path::Path;

use hdf5_metno::dataset::{AllocTime, FillTime};
use hdf5_metno::{Dataset, Datatype, File, H5Type};

/// Where a dataset's elements are. HDF5 gives an empty dataset no offset.
fn offset(dataset: &Dataset) -> io::Result<u64> {
    let offset = dataset.offset().or((dataset.size() == 0).then_some(0));
    offset.ok_or_else(|| {
        io::Error::other("its dataset is chunked, compressed or unwritten, and not in one piece")
    })
}

pub(super) fn create<T: H5Type>(path: &Path, name: &str, shape: &[u64]) -> io::Result<u64> {
    let file = File::create_excl(path)?;
    let builder = file
        .new_dataset::<T>()
        .no_chunk()
        .alloc_time(Some(AllocTime::Early))
        .fill_time(FillTime::Never);
    let offset =
        offset(&builder.shape(Vec::from_iter(shape.iter().map(|&it| it as usize))).create(name)?)?;
    file.close()?;
    Ok(offset)
}

pub(super) fn inspect<T: H5Type>(path: &Path, name: &str) -> io::Result<(u64, Vec<u64>)> {
    let dataset = File::open(path)?.dataset(name)?;
    if dataset.dtype()? != Datatype::from_type::<T>()? {
        return Err(io::Error::other(format!(
            "its elements are not this host's `{}`",
            std::any::type_name::<T>()
        )));
    }
    Ok((offset(&dataset)?, dataset.shape().into_iter().map(|it| it as u64).collect()))
}
