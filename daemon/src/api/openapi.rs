//! The OpenAPI document, from the routes that are served and the types that they read and write.

use harness_proto::api::{Call, Failure, header};
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde_json::{Map, Value, json};

pub const PATH: &str = "/openapi.json";

const HEADERS: [(&str, &str); 5] = [
    (header::AGENT, "Who is acting. The default is `api`, or the token's agent."),
    (header::SPACE, "A space's name, or a unique prefix of its id. The default is the node's current one."),
    (header::REQUEST_ID, "The same id makes a repeated write take effect once."),
    (header::TIMEOUT_MS, "How long to wait for a decision."),
    (header::VIA, "`mcp` asks for the narrower rights of a model's call."),
];

type Describe = fn(&mut SchemaGenerator) -> Schema;

#[derive(Clone)]
pub struct Operation {
    path: &'static str,
    call: Describe,
    /// `None` for the bytes of a file.
    reply: Option<Describe>,
}

impl Operation {
    pub fn call<C: Call>() -> Self {
        Self { reply: Some(SchemaGenerator::subschema_for::<C::Reply>), ..Self::download::<C>(C::PATH) }
    }

    pub fn download<C: JsonSchema>(path: &'static str) -> Self {
        Self { path, call: SchemaGenerator::subschema_for::<C>, reply: None }
    }
}

pub fn document(operations: &[Operation]) -> Value {
    let settings = SchemaSettings::draft2020_12().with(|all| all.definitions_path = "/components/schemas".into());
    // A type requires other fields when it is read than when it is written, so only one of the two can have its name.
    let mut calls = settings.clone().with(|calls| calls.inline_subschemas = true).into_generator();
    let mut replies = settings.for_serialize().into_generator();
    let body = |schema: Schema| json!({"application/json": {"schema": schema}});
    let failure = body(replies.subschema_for::<Failure>());
    let headers = HEADERS.map(|(name, _)| json!({"$ref": format!("#/components/parameters/{name}")}));

    let mut operations = operations.to_vec();
    operations.sort_by_key(|operation| operation.path);
    let describe = |Operation { path, call, reply }| {
        let (name, call) = (path.trim_start_matches("/v1/"), call(&mut calls));
        let reply = reply.map_or_else(|| json!({"application/octet-stream": {}}), |reply| body(reply(&mut replies)));
        let post = json!({
            "operationId": name.replace(['/', '-'], "_"),
            "tags": [name.split('/').next()],
            "description": call.get("description").and_then(Value::as_str).unwrap_or_default(),
            "parameters": headers,
            "requestBody": {"required": true, "content": body(call)},
            "responses": {
                "200": {"description": "The reply.", "content": reply},
                "default": {"$ref": "#/components/responses/Failure"},
            },
        });
        (path.into(), json!({"post": post}))
    };
    let paths: Map<_, _> = operations.into_iter().map(describe).collect();
    let parameter = |(name, meaning): (&str, &str)| {
        (name.into(), json!({"name": name, "in": "header", "description": meaning, "schema": {"type": "string"}}))
    };
    json!({
        "openapi": "3.1.0",
        "info": {
            "title": "harnessd",
            "version": env!("CARGO_PKG_VERSION"),
            "description": "Served on the node's Unix socket, and over TCP to callers with a token.",
        },
        "security": [{}, {"token": []}],
        "paths": paths,
        "components": {
            "schemas": replies.take_definitions(true),
            "parameters": Map::from_iter(HEADERS.map(parameter)),
            "responses": {"Failure": {"description": "A refusal, with a stable code.", "content": failure}},
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    })
}
