//! Declaring protocol buffers without a code generator.

/// Protocol buffers, a line for each field.
macro_rules! messages {
    ($($name:ident { $($tag:literal $field:ident: [$($kind:tt)*] $type:ty,)* })*) => {$(
        #[derive(Clone, prost::Message)]
        pub struct $name { $(#[prost($($kind)*, tag = $tag)] pub $field: $type,)* }
    )*};
}

pub(super) use messages;
