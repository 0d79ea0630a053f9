//! Finds the services in a project's Compose file that its tests may need.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use anyhow::{Context, ensure};
use regex::{Captures, Regex};
use serde_json::{Value, json};
use zeroshot_engine::document::Document;
use zeroshot_protocol::environment::Service;
use zeroshot_protocol::text::Name;

use super::project::ProjectFiles;

const FILES: [&str; 4] = [
    "compose.yaml",
    "compose.yml",
    "docker-compose.yaml",
    "docker-compose.yml",
];
/// The ports of well-known images, by a word in their name.
const PORTS: [(&str, u16); 10] = [
    ("postgres", 5432),
    ("postgis", 5432),
    ("pgvector", 5432),
    ("mysql", 3306),
    ("mariadb", 3306),
    ("redis", 6379),
    ("valkey", 6379),
    ("mongo", 27017),
    ("rabbitmq", 5672),
    ("memcached", 11211),
];

#[derive(Default)]
pub struct Compose {
    pub services: BTreeMap<Name, Service>,
    /// The application's variables that give the address of one of the services.
    pub variables: BTreeMap<String, String>,
}

/// Reads the Compose file, and adds to `notes` whatever of it cannot be taken over.
pub fn read(project: &ProjectFiles, notes: &mut Vec<String>) -> Compose {
    let Some((file, text)) = FILES
        .into_iter()
        .find_map(|file| Some((file, project.text(file)?)))
    else {
        return Compose::default();
    };
    let document = match Document::parse(file, text) {
        Ok(document) => document,
        Err(error) => {
            notes.push(format!("No services are taken from {file}:\n{error}"));
            return Compose::default();
        }
    };
    let mut services = BTreeMap::<Name, Service>::new();
    let mut of_application = BTreeMap::new();
    for (name, keys) in document.value["services"].as_object().into_iter().flatten() {
        if !keys["build"].is_null() {
            of_application.extend(variables(keys));
        }
        // A service that is built here, is optional or needs others is the application or a tool.
        if ["build", "profiles", "depends_on"]
            .iter()
            .any(|key| !keys[key].is_null())
        {
            continue;
        }
        let converted = convert(keys).and_then(|service| {
            let is_port_free = services.values().all(|other| other.port != service.port);
            ensure!(is_port_free, "another service has its port");
            Ok((name.parse()?, service))
        });
        match converted {
            Ok((name, service)) => {
                notes.extend(
                    differences(keys, &service).map(|what| format!("The service `{name}` {what}.")),
                );
                services.insert(name, service);
            }
            Err(error) => notes.push(format!(
                "The service `{name}` of {file} is left out: {error:#}."
            )),
        }
    }
    of_application.retain(|name, value| {
        let host = url::Url::parse(value)
            .ok()
            .and_then(|url| Some(url.host_str()?.to_owned()));
        let host = host.as_deref().or(name.ends_with("HOST").then_some(value));
        services
            .keys()
            .any(|service| Some(service.as_str()) == host)
    });
    Compose {
        services,
        variables: of_application,
    }
}

fn convert(keys: &Value) -> anyhow::Result<Service> {
    let image = interpolate(keys["image"].as_str().context("it has no `image`")?);
    let own_name = image
        .rsplit('/')
        .next()
        .and_then(|name| name.split([':', '@']).next());
    let known = PORTS
        .iter()
        .find(|(name, _)| Some(*name) == own_name)
        .map(|(_, port)| *port);
    let listed = Vec::from_iter(port_mappings(keys).map(|(_, inside)| inside));
    let known = known.filter(|port| listed.is_empty() || listed.contains(port));
    let port = known
        .or(listed.first().copied())
        .context("it names no port")?;
    let command = match &keys["command"] {
        Value::String(line) => {
            Some(shlex::split(&interpolate(line)).context("its `command` has an open quote")?)
        }
        Value::Array(words) => Some(words.iter().map(scalar).collect()),
        _ => None,
    };
    let service =
        json!({"image": image, "port": port, "variables": variables(keys), "command": command});
    Ok(serde_json::from_value(service)?)
}

fn variables(keys: &Value) -> BTreeMap<String, String> {
    let listed = keys["environment"]
        .as_array()
        .into_iter()
        .flatten()
        .map(scalar);
    let listed = listed.filter_map(|line| {
        line.split_once('=')
            .map(|(name, value)| (name.into(), value.into()))
    });
    let mapped = keys["environment"].as_object().into_iter().flatten();
    let mapped = mapped.map(|(name, value)| (name.clone(), scalar(value)));
    listed.chain(mapped).collect()
}

/// Returns each port as the host reaches it, and as the container has it.
fn port_mappings(keys: &Value) -> impl Iterator<Item = (Option<u16>, u16)> {
    let entries = ["ports", "expose"]
        .into_iter()
        .filter_map(|key| keys[key].as_array());
    entries.flatten().filter_map(|entry| {
        let text = match entry.get("target") {
            Some(target) => format!("{}:{}", scalar(&entry["published"]), scalar(target)),
            None => scalar(entry),
        };
        let mut numbers = text
            .trim_end_matches("/tcp")
            .rsplit(':')
            .map(|part| part.parse().ok());
        let inside = numbers.next()??;
        Some((numbers.next().flatten(), inside))
    })
}

/// Describes how the service will differ from the one that Compose starts.
fn differences(keys: &Value, service: &Service) -> impl Iterator<Item = String> {
    let port = service.port.get();
    let mut differences = Vec::new();
    let published =
        port_mappings(keys).find_map(|(outside, inside)| outside.filter(|_| inside == port));
    if let Some(published) = published.filter(|published| *published != port) {
        differences.push(format!(
            "listens on localhost:{port}, and not on {published}"
        ));
    }
    let mut volumes = keys["volumes"].as_array().into_iter().flatten();
    if volumes.any(|volume| scalar(volume).starts_with(['.', '/']) || volume["type"] == "bind") {
        differences.push("gets no files of the project; load any data in `startup`".into());
    }
    let unset = service
        .variables
        .iter()
        .filter(|(_, value)| value.as_str().is_empty());
    differences.extend(unset.map(|(name, _)| format!("has no value for {name}; give it one")));
    if !keys["env_file"].is_null() {
        differences.push("does not read its `env_file`; add what it needs to `variables`".into());
    }
    differences.into_iter()
}

fn scalar(value: &Value) -> String {
    match value {
        Value::String(text) => interpolate(text),
        Value::Null => String::new(),
        other => other.to_string(),
    }
}

/// Replaces each variable with its default. The user's own values may be secret, so none is read.
fn interpolate(text: &str) -> String {
    static VARIABLE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"\$(?:(\$)|\w+|\{\w+(?::?-([^}]*)|[^}]*)\})").expect("the pattern is valid")
    });
    let replaced = VARIABLE.replace_all(text, |found: &Captures| {
        found
            .get(1)
            .or(found.get(2))
            .map_or("", |text| text.as_str())
            .to_owned()
    });
    replaced.into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn data_services_are_taken_over_and_their_differences_are_noted() {
        let text = "services:\r\n  app: {build: ., environment: [URL=postgres://u:p@db/app, A=db]}\r\n  \
            admin: {image: adminer, ports: ['8080'], depends_on: [db]}\r\n  \
            db:\r\n    image: postgres:${VERSION:-16}\r\n    ports: ['127.0.0.1:15432:5432']\r\n    \
            environment: [POSTGRES_PASSWORD=pa$$s, 'POSTGRES_DB=${NAME}']\r\n  \
            queue: {image: nats, command: -m '8 2', ports: [{target: 4222}], environment: {A: 1}}\r\n  \
            odd: {image: busybox}\r\n";
        let (_directory, project) = ProjectFiles::with(&[("docker-compose.yml", text)]);
        let mut notes = Vec::new();
        let expected = json!({
            "db": {
                "image": "postgres:16",
                "port": 5432,
                "variables": {"POSTGRES_DB": "", "POSTGRES_PASSWORD": "pa$s"},
            },
            "queue": {"image": "nats", "port": 4222, "variables": {"A": "1"}, "command": ["-m", "8 2"]},
        });
        let compose = read(&project, &mut notes);
        assert_eq!(json!(compose.services), expected);
        assert_eq!(
            json!(compose.variables),
            json!({"URL": "postgres://u:p@db/app"})
        );
        let expected_notes = [
            "The service `db` listens on localhost:5432, and not on 15432.",
            "The service `db` has no value for POSTGRES_DB; give it one.",
            "The service `odd` of docker-compose.yml is left out: it names no port.",
        ];
        assert_eq!(notes, expected_notes);
    }
}
