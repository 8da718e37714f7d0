use charmeuse::device::Queue;
use charmeuse::field::{Field, FieldError, ReadWrite};

fn step(queue: &Queue, data: &mut [f64]) -> Result<f64, FieldError> {
    let mut wrapper = Field::wrap(queue, &mut *data)?;
    wrapper.sync_device(ReadWrite)?;
    Ok(data[0])
}

fn main() {}
