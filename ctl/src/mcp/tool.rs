//! How a tool is declared. Its description and schema go into a model's context, so they are kept short.

use futures_util::future::LocalBoxFuture;
use harness_proto::Result;
use serde_json::{Map, Value, json};

use super::arguments::{Arguments, Parameter};
use crate::flags::ToolSet;
use crate::ops::session::Session;

pub struct Tool {
    pub name: &'static str,
    pub about: &'static str,
    pub effect: Effect,
    pub parameters: &'static [Parameter],
    pub run: for<'a> fn(&'a Call) -> LocalBoxFuture<'a, Result<Value>>,
}

pub enum Effect {
    Reads,
    Writes,
}

/// One call of a tool.
pub struct Call {
    pub tool: &'static Tool,
    pub arguments: Arguments,
    pub session: Session,
    /// The server's tools and harnessctl's commands, which the guidance tools describe.
    pub tool_set: ToolSet,
    pub commands: fn() -> Vec<(String, String)>,
}

/// Declares `TOOLS`. Each entry gives a tool's name, effect and handler, and the struct of arguments that the handler
/// takes. The schema comes from the struct's fields, and the descriptions from the doc comments.
macro_rules! tools {
    ($(
        #[doc = $about:literal]
        $name:literal, $effect:ident, $handler:ident($arguments:ident {
            $($(#[doc = $field_about:literal])? $field:ident: $type:ty,)*
        });
    )+) => {
        $(struct $arguments {
            $($field: $type,)*
        })+

        pub static TOOLS: &[$crate::mcp::tool::Tool] = &[$($crate::mcp::tool::Tool {
            name: $name,
            about: $about,
            effect: $crate::mcp::tool::Effect::$effect,
            parameters: &[$($crate::mcp::arguments::Parameter {
                field: stringify!($field),
                kind: <$type as $crate::mcp::arguments::Field>::KIND,
                required: <$type as $crate::mcp::arguments::Field>::REQUIRED,
                about: concat!($($field_about)?),
            }),*],
            run: |call| Box::pin(async move {
                $handler(&call.session, $arguments { $($field: call.arguments.get(stringify!($field))?,)* }).await
            }),
        }),+];
    };
}
pub(super) use tools;

impl Tool {
    /// The tool's entry in a `tools/list` result.
    pub fn entry(&self) -> Value {
        let properties: Map<_, _> =
            self.parameters.iter().map(|parameter| (parameter.name(), parameter.schema())).collect();
        let required: Vec<_> =
            self.parameters.iter().filter(|parameter| parameter.required).map(Parameter::name).collect();
        let mut schema = json!({"type": "object", "properties": properties});
        if !required.is_empty() {
            schema["required"] = required.into();
        }
        let hints = match self.effect {
            Effect::Reads => json!({"readOnlyHint": true}),
            // Unattended, Codex cancels a call that may reach the open world, for want of an approval.
            Effect::Writes => json!({"destructiveHint": false, "openWorldHint": false}),
        };
        json!({"name": self.name, "description": self.about.trim(), "inputSchema": schema, "annotations": hints})
    }
}
