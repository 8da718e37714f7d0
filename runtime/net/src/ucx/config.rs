//! [`Config`]: UCX's settings, as it has read them from the environment and from the site's `ucx.conf`.

use std::ffi::CString;
use std::ptr;

use ucx_sys::{UCS_CONFIG_PRINT_CONFIG, ucp_config};

use super::library::Library;
use super::printed::printed;
use crate::error::Result;

/// Settings from which a context is made. Names lack their `UCX_`.
pub(super) struct Config {
    pub(super) ucp: Library,
    pub(super) raw: *mut ucp_config,
    /// The settings as they were read, one `UCX_NAME=value` on each line.
    as_read: String,
}

impl Config {
    pub(super) fn read(ucp: Library) -> Result<Self> {
        let mut raw = ptr::null_mut();
        // SAFETY: null asks for the usual prefix and files, and `raw` is a live local.
        ucp.check("read its settings", unsafe {
            (ucp.ucp_config_read)(ptr::null(), ptr::null(), &mut raw)
        })?;
        // SAFETY: the settings and the stream are alive, and no title is printed without the flag for one.
        let as_read = printed(|stream| unsafe {
            (ucp.ucp_config_print)(raw, stream, c"".as_ptr(), UCS_CONFIG_PRINT_CONFIG)
        });
        Ok(Self { ucp, raw, as_read })
    }

    /// The value that the user, the site or UCX has given a setting, if this version has that.
    pub(super) fn given(&self, name: &str) -> Option<&str> {
        self.as_read
            .lines()
            .find_map(|line| line.strip_prefix("UCX_")?.strip_prefix(name)?.strip_prefix('='))
    }

    pub(super) fn set(&mut self, name: &str, value: &str) -> Result<()> {
        let [c_name, c_value] =
            [name, value].map(|it| CString::new(it).expect("a setting has no NUL"));
        // SAFETY: the settings are alive, and UCX copies both strings.
        let status =
            unsafe { (self.ucp.ucp_config_modify)(self.raw, c_name.as_ptr(), c_value.as_ptr()) };
        self.ucp.check(format_args!("take UCX_{name}={value}"), status)
    }
}

impl Drop for Config {
    fn drop(&mut self) {
        // SAFETY: the settings are this value's, and a context keeps no pointer to them.
        unsafe { (self.ucp.ucp_config_release)(self.raw) }
    }
}
