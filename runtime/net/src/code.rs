//! Naming a function to another process of the same executable.
//!
//! Each process has the code at another address, so a function goes by its offset in the *image*: the executable or the
//! shared library that this crate is linked into. An offset from the network must not be jumped to on trust. So it
//! comes with a SipHash-2-4 of itself, the function's type and the image, under a secret that the program never sees.

use std::any::TypeId;
use std::ffi::{c_char, c_int, c_void};
use std::hash::{Hash, Hasher};
use std::ops::Range;
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};
use siphasher::sip::SipHasher24;

/// The header of the ELF note that has a build id, after the sizes of its name and of the id.
const BUILD_ID: [[u8; 4]; 2] = [3_u32.to_ne_bytes(), *b"GNU\0"];

/// The tags of a dynamic section's entries for the address and the size of `.init_array`.
const DT_INIT_ARRAY: usize = 25;
const DT_INIT_ARRAYSZ: usize = 27;

/// An entry of `.init_array`, which is called with the arguments of C's `main` and the environment.
pub(crate) type Constructor =
    unsafe extern "C" fn(c_int, *const *const c_char, *const *const c_char);

static IMAGE: LazyLock<Image> = LazyLock::new(Image::find);

/// The loaded object that has this crate's code.
#[derive(Default)]
pub(crate) struct Image {
    /// The addresses of its code.
    code: Range<usize>,
    /// The addresses of its `.init_array`, if it has a dynamic section to tell them.
    constructors: Range<usize>,
    /// A hash of its build id or, if it has none, of its code.
    build: u64,
    /// Whether it is the program itself, and not a shared library.
    pub(crate) is_executable: bool,
}

impl Image {
    pub(crate) fn this() -> &'static Self {
        &IMAGE
    }

    fn find() -> Self {
        unsafe extern "C" fn visit(
            object: *mut libc::dl_phdr_info,
            _: usize,
            image: *mut c_void,
        ) -> c_int {
            // SAFETY: the loader passes a live object with its headers, and the pointer that `find` has given it.
            let (object, image) = unsafe { (&*object, &mut *image.cast::<Image>()) };
            // SAFETY: as above.
            let headers =
                unsafe { std::slice::from_raw_parts(object.dlpi_phdr, object.dlpi_phnum.into()) };
            let segments = |kind| {
                headers.iter().filter(move |it| it.p_type == kind).map(|it| {
                    let start = (object.dlpi_addr + it.p_vaddr) as usize;
                    start..start + it.p_memsz as usize
                })
            };
            let Some(code) =
                segments(libc::PT_LOAD).find(|it| it.contains(&(visit as *const ()).addr()))
            else {
                // The loader lists the executable first.
                image.is_executable = false;
                return 0;
            };
            // SAFETY: notes, code and the dynamic section are mapped, readable and constant for as long as this function is loaded.
            let bytes = |at: Range<usize>| unsafe {
                std::slice::from_raw_parts(
                    std::ptr::with_exposed_provenance::<u8>(at.start),
                    at.len(),
                )
            };
            let has_build_id =
                |notes: &&[u8]| notes.windows(8).any(|it| it == BUILD_ID.as_flattened());
            let notes = segments(libc::PT_NOTE).map(bytes).find(has_build_id);
            image.build = SipHasher24::new().hash(notes.unwrap_or_else(|| bytes(code.clone())));
            let dynamic = segments(libc::PT_DYNAMIC).next().map(bytes).unwrap_or_default();
            let words =
                Vec::from_iter(dynamic.as_chunks().0.iter().copied().map(usize::from_ne_bytes));
            let value = |tag| {
                words.as_chunks().0.iter().find_map(|&[it, value]| (it == tag).then_some(value))
            };
            if let Some((start, size)) = value(DT_INIT_ARRAY).zip(value(DT_INIT_ARRAYSZ)) {
                let start = object.dlpi_addr as usize + start;
                image.constructors = start..start + size;
            }
            image.code = code;
            1
        }
        let mut image = Self { is_executable: true, ..Self::default() };
        // SAFETY: `visit` takes the pointer for what it is, and only during this call.
        unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut image).cast()) };
        image
    }

    /// The offset of a function, unless that is in another object.
    pub(crate) fn offset_of(&self, function: *const ()) -> Option<usize> {
        self.code.contains(&function.addr()).then(|| function.addr() - self.code.start)
    }

    pub(crate) fn has_constructor(&self, entry: &'static Constructor) -> bool {
        self.constructors.contains(&std::ptr::from_ref(entry).addr())
    }

    /// The entries of `.init_array` that come after `entry`. There are none unless it [has](Self::has_constructor) that.
    pub(crate) fn constructors_after(
        &self,
        entry: &'static Constructor,
    ) -> impl Iterator<Item = Constructor> {
        let end = if self.has_constructor(entry) { self.constructors.end } else { 0 };
        let addresses =
            (std::ptr::from_ref(entry).addr()..end).step_by(size_of::<Constructor>()).skip(1);
        // SAFETY: each address is that of an entry, which the loader has relocated.
        addresses.filter_map(|at| unsafe {
            *std::ptr::with_exposed_provenance::<Option<Constructor>>(at)
        })
    }

    pub(crate) fn at(&self, offset: usize) -> *const () {
        std::ptr::with_exposed_provenance(self.code.start + offset)
    }
}

/// A function as it is sent, whose signature has yet to be verified.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct SignedFunction {
    #[serde(with = "postcard::fixint::le")]
    offset: u64,
    #[serde(with = "postcard::fixint::le")]
    signature: u64,
}

/// Signs and verifies functions, with a [`random`](crate::random()) secret that all processes of a job share.
///
/// Whoever knows the secret can have any address called, so no code outside this crate can choose or read it.
#[derive(Clone, Copy)]
pub struct CodeSigner(pub(crate) u128);

impl CodeSigner {
    /// A signer for a job of one process. One of several gets its signer from its [tree](crate::launch::ProcessTree::code_signer).
    pub fn new() -> crate::error::Result<Self> {
        crate::random::random().map(Self)
    }

    fn signature<F: 'static>(self, offset: u64) -> u64 {
        let mut hasher = SipHasher24::new_with_key(&self.0.to_le_bytes());
        (TypeId::of::<F>(), IMAGE.build, offset).hash(&mut hasher);
        hasher.finish()
    }

    /// Names `function` to the job's other processes. `None` if it is in another shared library.
    pub fn sign<C: 'static, A: 'static, R: 'static>(
        self,
        function: fn(&C, A) -> R,
    ) -> Option<SignedFunction> {
        let offset = IMAGE.offset_of(function as *const ())? as u64;
        Some(SignedFunction { offset, signature: self.signature::<fn(&C, A) -> R>(offset) })
    }

    /// The function, unless it has been altered, has another type, or was signed by another job or another build.
    pub fn verify<C: 'static, A: 'static, R: 'static>(
        self,
        signed: SignedFunction,
    ) -> Option<fn(&C, A) -> R> {
        let is_genuine = signed.signature == self.signature::<fn(&C, A) -> R>(signed.offset);
        // SAFETY: the signature shows that an image with the same code has a function of this type there.
        is_genuine.then(|| unsafe { std::mem::transmute(IMAGE.at(signed.offset as usize)) })
    }
}

#[cfg(all(test, not(miri)))]
mod tests {
    use super::*;

    #[test]
    fn only_the_function_that_was_signed_is_given_and_only_with_its_type() {
        let signed = CodeSigner(7).sign(|a: &u8, b: u8| a + b).unwrap();
        let verify = |secret, signed| CodeSigner(secret).verify::<u8, u8, u8>(signed);
        assert_eq!(verify(7, signed).map(|add| add(&2, 3)), Some(5));
        assert!(verify(8, signed).is_none());
        assert!(verify(7, SignedFunction { offset: signed.offset + 16, ..signed }).is_none());
        assert!(CodeSigner(7).verify::<u8, u8, i8>(signed).is_none());
    }

    #[test]
    fn a_function_of_another_library_has_no_offset() {
        // SAFETY: the name is a C string, and the result is not called.
        let function = unsafe { libc::dlsym(libc::RTLD_NEXT, c"getpid".as_ptr()) };
        assert!(!function.is_null() && Image::this().is_executable);
        assert_eq!(Image::this().offset_of(function.cast()), None);
    }
}
