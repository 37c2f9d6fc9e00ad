//! Reading and editing Python source by declaration, on ruff's parser.

mod editor;
mod fragment;
mod imports;
mod indenting;
mod layout;
mod outline;
mod placing;

pub use self::editor::edit;
pub use self::fragment::fragment_between;
pub use self::layout::{
    import_roots, is_package, is_test, is_test_name, module_name, top_level_modules,
};
pub use self::outline::{Item, Kind, Outline};
