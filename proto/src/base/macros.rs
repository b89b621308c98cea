use std::fmt;
use std::marker::PhantomData;
use std::str::FromStr;

/// Deserializes a string into a `T`, without a copy of it on the way.
pub struct ParsedText<T>(PhantomData<T>);

impl<T> Default for ParsedText<T> {
    fn default() -> Self {
        Self(PhantomData)
    }
}

impl<T: FromStr<Err: fmt::Display>> serde::de::Visitor<'_> for ParsedText<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_str<E: serde::de::Error>(self, text: &str) -> Result<T, E> {
        text.parse().map_err(E::custom)
    }
}

/// Serializes a type through its `Display` and `FromStr`, and debugs it the same way.
#[macro_export]
macro_rules! serde_as_text {
    ($type:ty) => {
        $crate::serde_as_text!($type, |value, serializer| serializer.collect_str(value));
    };
    ($type:ty $(as $name:literal)?, |$value:ident, $serializer:ident| $write:expr $(, $key:literal: $rule:expr)*) => {
        impl $crate::schemars::JsonSchema for $type {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                [$($name,)? stringify!($type)][0].into()
            }

            fn schema_id() -> std::borrow::Cow<'static, str> {
                concat!(module_path!(), "::", stringify!($type)).into()
            }

            fn json_schema(_: &mut $crate::schemars::SchemaGenerator) -> $crate::schemars::Schema {
                $crate::schemars::json_schema!({"type": "string" $(, $key: $rule)*})
            }
        }

        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, $serializer: S) -> std::result::Result<S::Ok, S::Error> {
                let $value = self;
                $write
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
                deserializer.deserialize_str($crate::ParsedText::default())
            }
        }

        impl std::fmt::Debug for $type {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                std::fmt::Display::fmt(self, f)
            }
        }
    };
}

/// Declares a string that `$check` has accepted. The check returns the rule that was broken.
#[macro_export]
macro_rules! checked_text {
    ($(#[$doc:meta])* $type:ident, $what:literal, $max_bytes:expr, $check:expr) => {
        $(#[$doc])*
        #[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $type(std::sync::Arc<str>);

        impl $type {
            pub const MAX_BYTES: usize = $max_bytes;

            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl std::str::FromStr for $type {
            type Err = $crate::Error;

            fn from_str(text: &str) -> $crate::Result<Self> {
                if text.len() > Self::MAX_BYTES {
                    let message = format!("the {} is {} bytes, and the limit is {}", $what, text.len(), Self::MAX_BYTES);
                    return Err($crate::Code::TooLarge.error(message, "Shorten it."));
                }
                let check: fn(&str) -> std::result::Result<(), &'static str> = $check;
                match check(text) {
                    Ok(()) => Ok(Self(text.into())),
                    Err(rule) => Err($crate::Error::invalid(
                        format!("{text:?} is not a valid {}: {rule}", $what),
                        concat!("Correct the ", $what, " and try again."),
                    )),
                }
            }
        }

        impl std::fmt::Display for $type {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(&self.0)
            }
        }

        $crate::serde_as_text!($type, |text, serializer| serializer.serialize_str(&text.0), "maxLength": Self::MAX_BYTES);
    };
}

/// Declares an enum whose variants are spelt the same in JSON, on the command line and in output.
/// `as "Name"` names it in the OpenAPI document, where names must not clash.
#[macro_export]
macro_rules! keywords {
    ($(#[$doc:meta])* $type:ident $(as $name:literal)?, $what:literal {
        $($(#[$variant_doc:meta])* $variant:ident = $word:literal,)+
    }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
        pub enum $type {
            $($(#[$variant_doc])* $variant,)+
        }

        impl $type {
            pub const ALL: &[Self] = &[$(Self::$variant),+];

            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $word,)+
                }
            }
        }

        impl std::str::FromStr for $type {
            type Err = $crate::Error;

            fn from_str(text: &str) -> $crate::Result<Self> {
                $(if text.eq_ignore_ascii_case($word) {
                    return Ok(Self::$variant);
                })+
                let words = [$($word),+].join(", ");
                Err($crate::Error::invalid(format!("{text:?} is not a known {}: expected one of {words}", $what), "Use one of those."))
            }
        }

        impl std::fmt::Display for $type {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.as_str())
            }
        }

        $crate::serde_as_text!(
            $type $(as $name)?, |word, serializer| serializer.serialize_str(word.as_str()), "enum": (&[$($word),+][..])
        );
    };
}

/// Declares a closed vocabulary in which, unlike in [`keywords!`], case matters.
#[macro_export]
macro_rules! exact_words {
    ($(#[$doc:meta])* $type:ident, $what:literal { $($(#[$variant_doc:meta])* $variant:ident = $word:literal),+ $(,)? }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
        pub enum $type {
            $($(#[$variant_doc])* #[serde(rename = $word)] $variant,)+
        }

        impl $type {
            pub const ALL: &[Self] = &[$(Self::$variant),+];

            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $word,)+
                }
            }
        }

        impl std::str::FromStr for $type {
            type Err = $crate::Error;

            fn from_str(text: &str) -> $crate::Result<Self> {
                Self::ALL.iter().copied().find(|known| known.as_str() == text).ok_or_else(|| {
                    let hint = format!("Use one of {}.", [$($word),+].join(", "));
                    $crate::Error::invalid(format!("\"{text:.64}\" is not a known {}", $what), hint)
                })
            }
        }

        impl std::fmt::Display for $type {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.as_str())
            }
        }
    };
}

/// Declares types in the API's spelling. Calls also refuse fields that they don't know.
#[macro_export]
macro_rules! shapes {
    ($(calls { $($call:item)+ })? replies { $($reply:item)+ }) => {
        $($(#[derive(Clone, Debug, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        #[serde(rename_all = "camelCase", deny_unknown_fields)]
        $call)+)?

        $(#[derive(Clone, Debug, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        #[serde(rename_all = "camelCase")]
        $reply)+
    };
}
