use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Value, json};

use super::wire;

fn content<T: JsonSchema>(schemas: &mut SchemaGenerator) -> Value {
    json!({"application/json": {"schema": schemas.subschema_for::<T>()}})
}

fn operation<Reply: JsonSchema>(schemas: &mut SchemaGenerator, id: &str, summary: &str) -> Value {
    json!({
        "operationId": id,
        "summary": summary,
        "parameters": [{
            "name": "name", "in": "path", "required": true, "schema": {"type": "string", "maxLength": 63},
            "description": "A DistributedLock in Request mode, in the caller's namespace.",
        }],
        "responses": {
            "200": {"description": "Done.", "content": content::<Reply>(schemas)},
            "default": {"description": "Not done; `reason` says why.", "content": content::<wire::Refusal>(schemas)},
        },
    })
}

fn post<Body: JsonSchema, Reply: JsonSchema>(schemas: &mut SchemaGenerator, id: &str, summary: &str) -> Value {
    let mut operation = operation::<Reply>(schemas, id, summary);
    operation["requestBody"] = json!({"content": content::<Body>(schemas)});
    json!({"post": operation})
}

/// The API's description, made from its wire types.
pub fn openapi() -> Value {
    let settings =
        SchemaSettings::draft2020_12().with(|settings| settings.definitions_path = "/components/schemas".into());
    let schemas = &mut settings.into_generator();
    let mut state = operation::<wire::State>(schemas, "get", "Says who holds a lock.");
    if let Some(parameters) = state["parameters"].as_array_mut() {
        parameters.push(json!({"name": "item", "in": "query", "schema": {"type": "string"}}));
    }
    json!({
        "openapi": "3.1.0",
        "info": {"title": "Holdfast Request API", "version": "1"},
        "security": [{"podToken": []}],
        "paths": {
            "/v1/locks/{name}": {"get": state},
            "/v1/locks/{name}/acquire": post::<wire::Acquire, wire::Granted>(schemas, "acquire", "Takes a lock, or waits for it."),
            "/v1/locks/{name}/renew": post::<wire::Renew, wire::Granted>(schemas, "renew", "Extends a grant."),
            "/v1/locks/{name}/release": post::<wire::Release, wire::Freed>(schemas, "release", "Gives up a grant, or a wait."),
        },
        "components": {
            "securitySchemes": {"podToken": {
                "type": "http", "scheme": "bearer",
                "description": "The pod's projected service account token with the audience `holdfast`.",
            }},
            "schemas": schemas.take_definitions(true),
        },
    })
}
