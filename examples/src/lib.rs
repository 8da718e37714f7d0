//! What the examples share: reading their arguments, showing their progress, and launching kernels.

mod kernel;
mod progress;

pub use kernel::Kernel;
pub use progress::show_progress;

/// The arguments before `--save FOLDER`, and that folder.
pub fn save_folder(args: &[String]) -> (&[String], Option<String>) {
    match args {
        [others @ .., flag, folder] if flag == "--save" => (others, Some(folder.clone())),
        _ => (args, None),
    }
}

/// `defaults`, with the first of them replaced by `args`. `None` if there are too many arguments,
/// or one is not a whole number.
pub fn numbers<const N: usize>(args: &[String], defaults: [usize; N]) -> Option<[usize; N]> {
    let mut numbers = defaults;
    for (position, arg) in args.iter().enumerate() {
        *numbers.get_mut(position)? = arg.parse().ok()?;
    }
    Some(numbers)
}
