use charmeuse::device::DeviceBuffer;

fn first(cells: &DeviceBuffer<f64>) -> f64 {
    cells[0]
}

fn main() {}
