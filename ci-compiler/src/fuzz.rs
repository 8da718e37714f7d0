//! The entry points for the fuzz targets in `fuzz/`.

use std::path::{Path, PathBuf};
use std::slice;

use annotate_snippets::Renderer;

use crate::check::FragmentLanguage;
use crate::compilation::{self, Compilation, Settings};
use crate::diagnostic::{self, Diagnostic, Diagnostics};
use crate::source::SourceMap;
use crate::{emit, preprocess};

/// Preprocesses `bytes` as the file at `path`, and renders warnings at spans all over the result to
/// exercise the source map.
pub fn preprocess(path: &Path, bytes: &[u8]) {
    let (mut sources, mut diagnostics) = (SourceMap::default(), Diagnostics::default());
    let file = sources.add(path, bytes);
    let options = preprocess::Options::default();
    if let Some(output) = preprocess::run(file, &options, &mut sources, &mut diagnostics).text {
        let len = output.text.len();
        let at = |eighth: usize| {
            (len * eighth / 8..len).find(|&at| output.text.is_char_boundary(at)).unwrap_or(len)
        };
        for eighth in 0..=8 {
            let span = output.span(at(eighth)..at(eighth + eighth % 3));
            diagnostics.push(Diagnostic::warning(span, "here"));
        }
    }
    diagnostic::report(&diagnostics.finish(&sources), &sources, &Renderer::plain());
}

/// Takes the file through every phase, with Rust fragments and with C++ ones.
pub fn parse(path: PathBuf) {
    let run = || {
        for fragments in [FragmentLanguage::Rust, FragmentLanguage::Cpp] {
            let settings = Settings { fragments, ..Settings::default() };
            let compilation = Compilation::run(slice::from_ref(&path), &settings)?;
            compilation.report(&Renderer::plain());
            for module in compilation.modules.iter().flatten() {
                emit::module(module);
            }
        }
        Ok(())
    };
    compilation::on_large_stack(run).expect("the file can be read");
}
