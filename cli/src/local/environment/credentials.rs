//! Finds credentials in the variables that usually hold none.

use url::Url;

/// These are looked for in a name that has lost its separators, so `apikey` also finds `api.key`.
const SECRET_WORDS: [&str; 8] = [
    "password",
    "passwd",
    "passphrase",
    "secret",
    "token",
    "apikey",
    "accesskey",
    "privatekey",
];
/// A part of a URL's path that is this long, and mixes letters and digits, is taken for a token.
const MIN_TOKEN_BYTES: usize = 16;

/// Returns true if the variable is named like a secret, sets an option that is, has a URL with a
/// credential in it, or gives SSH a password.
pub fn may_be_in(name: &str, value: &str) -> bool {
    let mut words = value.split([' ', '\t', '\n', ',', '|', '"', '\'']);
    is_secret_name(name)
        || (name == "GIT_SSH_COMMAND" && value.contains("sshpass"))
        || value.split_whitespace().any(has_password_in_url)
        || words.any(|word| has_secret_option(word) || is_secret_url(word))
}

/// Says how a run can get the credential that is in the variable `name`.
pub fn advice(name: &str) -> &'static str {
    match name {
        "GIT_SSH_COMMAND" => {
            "if the run needs it to fetch or push, move it to Git's setting `core.sshCommand`"
        }
        _ => "if a node needs it, declare it under `connections`",
    }
}

fn is_secret_name(name: &str) -> bool {
    let name = name.to_lowercase().replace(['.', '-', '_'], "");
    SECRET_WORDS.iter().any(|word| name.contains(word))
}

/// A switch such as `PasswordAuthentication=no` is not a secret. An option's value may have options
/// of its own, as a JDBC URL does.
fn has_secret_option(word: &str) -> bool {
    let mut options = word
        .split(['?', '&', ';'])
        .filter_map(|part| part.split_once('='));
    options.any(|(key, value)| {
        is_secret_name(key) && !["no", "yes", "false", "true", "0", "1"].contains(&value)
    })
}

/// Finds `://USER:PASSWORD@` after any scheme. The URL is not parsed, because a password is often
/// not escaped.
fn has_password_in_url(word: &str) -> bool {
    word.split("://").skip(1).any(|rest| {
        rest.rsplit_once('@')
            .is_some_and(|(login, _)| login.contains(':'))
    })
}

/// In an HTTP URL, a token may also stand as the user, in the query or in the path.
fn is_secret_url(word: &str) -> bool {
    let start = word.find("https://").or_else(|| word.find("http://"));
    let Some(url) = start.and_then(|start| Url::parse(&word[start..]).ok()) else {
        return false;
    };
    !url.username().is_empty()
        || url.query().is_some()
        || url.path().split('/').any(looks_like_token)
}

fn looks_like_token(text: &str) -> bool {
    text.len() >= MIN_TOKEN_BYTES
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric())
        && text.bytes().any(|byte| byte.is_ascii_digit())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn logins_tokens_and_password_options_are_found() {
        for (name, value, expected) in [
            ("PIP_INDEX_URL", "https://ada:pw@index.example/simple", true),
            ("GOPROXY", "direct,https://t0ken@go.example", true),
            ("UV_DEFAULT_INDEX", "own=https://index.example/?key=1", true),
            (
                "PIP_INDEX_URL",
                "https://index.example/a1B2c3D4e5F6g7H8/simple",
                true,
            ),
            ("MAVEN_OPTS", "-Xmx2g -Dhttps.proxyPassword=pw", true),
            ("MAVEN_OPTS", "-Dgpg.passphrase=pw", true),
            ("MAVEN_OPTS", "-Dapi.key=pw", true),
            ("GRADLE_OPTS", "-Xmx2g\n-Dapi-key=pw", true),
            ("CONTAINER_HOST", "ssh://ada:p,w/1@builder.example", true),
            ("JAVA_OPTS", "-Ddb=postgresql://ada:pw@db.example", true),
            (
                "JAVA_OPTS",
                "-Ddb=jdbc:mysql://db?user=ada&password=pw",
                true,
            ),
            ("GIT_SSH_COMMAND", "sshpass -p pw ssh", true),
            ("CONTAINER_HOST", "ssh://ada@builder.example:22/run", false),
            ("LC_API_TOKEN", "1", true),
            (
                "GOPROXY",
                "https://go.example/artifactory/api/go,direct",
                false,
            ),
            (
                "MAVEN_OPTS",
                "-Xmx2g -Dhttps.proxyHost=proxy.example",
                false,
            ),
            ("DOCKER_HOST", "ssh://ada@builder.example", false),
            ("GIT_SSH_COMMAND", "ssh -o PasswordAuthentication=no", false),
            ("PATH", "/tokenizer:/srv/httpd:/a1B2c3D4e5F6g7H8/bin", false),
        ] {
            assert_eq!(may_be_in(name, value), expected, "{value}");
        }
    }
}
