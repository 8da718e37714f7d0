use charmeuse::field::{Field, FieldError, ReadOnly, ReadWrite};

fn step(field: &mut Field<f64>) -> Result<f64, FieldError> {
    let before = field.get_host_data(ReadOnly)?;
    field.sync_device(ReadWrite)?;
    Ok(before.sum())
}

fn main() {}
